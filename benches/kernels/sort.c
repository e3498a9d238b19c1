/* Sorts by insertion, and gives the median. */

int numbers[] = {31, 4, 15, 92, 65, 35, 89, 79, 32, 38, 46, 26, 43};

int main(void) {
  const int count = sizeof numbers / sizeof *numbers;
  for (int next = 1; next < count; ++next) {
    const int moving = numbers[next];
    int place = next;
    for (; place > 0 && numbers[place - 1] > moving; --place)
      numbers[place] = numbers[place - 1];
    numbers[place] = moving;
  }
  return numbers[count / 2];
}
