"""Times the facts of SQL text: `python -m benchmarks.sql`."""

import statistics
import time

from callgate_backends.sql import MAX_CHARS, SHORT_CHARS, analyse
from tests.support.sql import EVERYDAY_READS, EVERYDAY_WRITES

TEXTS = {
    "A join with grouping": EVERYDAY_READS[0],
    "The densest short text": "SELECT " + ",".join("a" * (SHORT_CHARS // 2 - 20)),
    "A migration of 220 statements": ";\n".join(EVERYDAY_WRITES * 10),
    "An INSERT of 1,000 rows": "INSERT INTO a VALUES "
    + ",".join(f"({n}, '{'text ' * 60}', now(), 1.5, true, NULL)" for n in range(1000)),
    "An INSERT of short numbers, at the limit": "INSERT INTO a VALUES "
    + ",".join(["(10,20,30,40,50)"] * (MAX_CHARS // 17 - 2)),
}


def main() -> None:
    for name, text in TEXTS.items():
        seconds = []
        for _ in range(9 if len(text) > SHORT_CHARS else 201):
            began = time.perf_counter()
            analyse(text).facts()
            seconds.append(time.perf_counter() - began)
        print(f"{statistics.median(seconds) * 1000:9.2f} ms  {len(text):>9,} characters  {name}")


if __name__ == "__main__":
    main()
