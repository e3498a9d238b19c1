<?php
// Spends about a second in JIT code.
function fibonacci($n) { return $n < 2 ? $n : fibonacci($n - 1) + fibonacci($n - 2); }

for ($start = microtime(true); microtime(true) - $start < 1;) {
    fibonacci(25);
}
