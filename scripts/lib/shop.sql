CREATE TABLE products (sku text PRIMARY KEY, name text NOT NULL, price numeric(6, 2), stock int);
CREATE TABLE orders (id serial PRIMARY KEY, sku text REFERENCES products, quantity int, status text);

INSERT INTO products VALUES ('MUG', 'Enamel mug', 9.50, 40), ('POT', 'Teapot', 31.00, 6), ('TIN', 'Tea tin', 4.25, 0);
