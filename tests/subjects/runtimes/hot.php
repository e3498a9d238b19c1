<?php
// Spends about a second in JIT code.
function fibonacci($n) { return $n < 2 ? $n : fibonacci($n - 1) + fibonacci($n - 2); }

// With an argument, so does a forked child.
$is_parent = $argc > 1 && pcntl_fork() > 0;
if ($is_parent) {
    pcntl_wait($status);
}

for ($start = microtime(true); microtime(true) - $start < 1;) {
    fibonacci(25);
}
