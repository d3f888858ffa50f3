"""Adds up each account's rows, which arrive one after another and in order."""

import json
import sys
from itertools import groupby


def main() -> None:
    for _, rows in groupby(map(json.loads, sys.stdin), key=lambda row: row["account"]):
        balance = 0
        for row in rows:
            balance += row["cents"]
            print(json.dumps({"id": row["id"], "balance": balance}))


if __name__ == "__main__":
    main()
