"""Answers each row as it comes. A call to a slow service would go where the digits are picked out."""

import json
import sys


def main() -> None:
    for line in sys.stdin:
        row = json.loads(line)
        digits = "".join(filter(str.isdigit, row["phone"]))
        print(json.dumps({"id": row["id"], "phone": f"+1{digits}"}))


if __name__ == "__main__":
    main()
