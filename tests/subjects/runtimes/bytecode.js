// With --perf-basic-prof, V8 names bytecode too, and the collector lets other bytecode take its place.
for (let round = 0; round < 20; round++) {
  for (let i = 0; i < 200; i++) {
    new Function(`return function f${round}_${i}() { return ${i}; }`)()();
  }
  globalThis.gc();
}
