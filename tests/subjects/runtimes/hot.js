// Spends about a second in JIT code.
function fibonacci(n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

// With an argument, a child that has inherited its files writes much to others meanwhile.
if (process.argv[2]) {
  const script = "for (let i = 0; i < 5000; i++) require('fs').writeSync(1, 'x')";
  require("node:child_process").spawn(process.execPath, ["-e", script], { stdio: "ignore" });
}

for (const start = Date.now(); Date.now() - start < 1000; ) {
  fibonacci(27);
  /a(b+)c/.test("xxabbbbd".repeat(1000));
}
