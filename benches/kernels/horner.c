/* Integrates a polynomial. */

double coefficients[] = {3, -2, 0.5, 7, 1};

int main(void) {
  double area = 0;
  for (int step = 0; step < 100; ++step) {
    double value = 0;
    for (int term = 0; term < 5; ++term)
      value = value * (step / 50.0) + coefficients[term];
    area += value / 50;
  }
  return (int)area;
}
