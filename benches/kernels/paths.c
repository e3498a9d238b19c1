/* Counts the paths through a grid, by recursion with a table. */

static int known[8][8];

static int paths(int row, int column) {
  if (row == 0 || column == 0)
    return 1;
  if (!known[row][column])
    known[row][column] = paths(row - 1, column) + paths(row, column - 1);
  return known[row][column];
}

int main(void) {
  int sum = 0;
  for (int row = 0; row < 8; ++row)
    sum += paths(row, 7 - row);
  return sum;
}
