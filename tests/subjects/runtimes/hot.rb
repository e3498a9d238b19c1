# Spends some time in JIT code.
def fibonacci(n) = n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2)

puts fibonacci(32)
