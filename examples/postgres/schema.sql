-- The PostgreSQL database that the jobs in this folder work on: psql DB -f schema.sql
CREATE TABLE orders (id serial PRIMARY KEY, placed_at date NOT NULL, cents int NOT NULL);
CREATE TABLE order_lines (order_id int NOT NULL REFERENCES orders, line int NOT NULL, PRIMARY KEY (order_id, line));
CREATE TABLE events (id bigserial PRIMARY KEY, at date NOT NULL, kind text NOT NULL);
CREATE INDEX events_kind ON events (kind);

INSERT INTO orders (placed_at, cents) SELECT date '2023-01-01' + i % 1000, i FROM generate_series(1, 5000) AS i;
INSERT INTO order_lines SELECT id, line FROM orders, generate_series(1, 2) AS line;
INSERT INTO events (at, kind) SELECT placed_at, 'order' FROM orders;
