BEGIN;
INSERT INTO orders (sku, quantity, status) VALUES ('MUG', 2, 'placed');
UPDATE products SET stock = stock - 2 WHERE sku = 'MUG';
COMMIT;
UPDATE orders SET status = 'shipped' WHERE id = 1;
UPDATE products SET price = 27.90 WHERE sku = 'POT';
DELETE FROM products WHERE sku = 'TIN';
