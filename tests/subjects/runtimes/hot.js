// Spends about a second in JIT code.
function fibonacci(n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

for (const start = Date.now(); Date.now() - start < 1000; ) {
  fibonacci(27);
  /a(b+)c/.test("xxabbbbd".repeat(1000));
}
