"""Run the kernel, on shapes that are no multiple of its tile."""

from nightwheel_matmul import backend, matmul

rows, inner, columns = 37, 21, 18
a = [[(row * 3 + k) % 7 for k in range(inner)] for row in range(rows)]
b = [[(k * 5 + column) % 11 for column in range(columns)] for k in range(inner)]
expected = [[sum(row[k] * b[k][c] for k in range(inner)) for c in range(columns)] for row in a]
assert matmul(a, b) == expected
print("the product is right on", backend())
