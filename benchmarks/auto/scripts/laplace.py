"""The hot loop is in `main`, between prints."""

import numpy as np


def main() -> None:
    n = 120
    u = np.zeros((n, n))
    u[0, :] = 100.0
    for sweep in range(2000):
        change = 0.0
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                new = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
                change = max(change, abs(new - u[i, j]))
                u[i, j] = new
        if sweep % 500 == 0:
            print(f"sweep {sweep}: largest change {change}")
    print("centre:", u[n // 2, n // 2])


if __name__ == "__main__":
    main()
