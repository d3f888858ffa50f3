CREATE TABLE regions (id INTEGER PRIMARY KEY, name TEXT NOT NULL, keeps_history INTEGER NOT NULL);
CREATE TABLE customers (
  id INTEGER PRIMARY KEY,
  email TEXT NOT NULL,
  phone TEXT,
  region_id INTEGER NOT NULL REFERENCES regions,
  closed_at TEXT
);
CREATE TABLE orders (
  id INTEGER PRIMARY KEY,
  customer_id INTEGER NOT NULL REFERENCES customers,
  placed_at TEXT NOT NULL,
  cents INTEGER NOT NULL CHECK (cents >= 0)
);
CREATE INDEX orders_customer ON orders (customer_id);
CREATE TABLE order_lines (
  order_id INTEGER NOT NULL REFERENCES orders ON DELETE CASCADE,
  line INTEGER NOT NULL,
  sku TEXT NOT NULL,
  PRIMARY KEY (order_id, line)
) WITHOUT ROWID;
CREATE TABLE events (id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL, kind TEXT NOT NULL, at TEXT NOT NULL);
CREATE INDEX events_customer ON events (customer_id);
CREATE TABLE subscribers (id INTEGER PRIMARY KEY, email TEXT NOT NULL);
CREATE TABLE ledger (id INTEGER PRIMARY KEY, account INTEGER NOT NULL, at TEXT NOT NULL, cents INTEGER NOT NULL, balance INTEGER);
