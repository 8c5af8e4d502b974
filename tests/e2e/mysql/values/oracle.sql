CREATE TABLE documents (id int PRIMARY KEY, a json, b json);
INSERT INTO documents VALUES
  (1, '{"b": [1, -32768, 65535, 70000, -2147483649, 18446744073709551615], "aa": {"": null, "c d": true}}', 'false'),
  (2, '[0.0, -0.0, 1.5, 1e14, 1e15, 1e-15, 1e-16, 5e-324, 1.7976931348623157e308, 1125899906842624.25]', '[]'),
  (3, '[1234567890123456.0, 12345678901234567.0, -1.2345678901234567e-15, 123456789012345.0]', '{}'),
  (4, json_array(1.50, -0.001, DATE '2020-01-02', TIME '-838:00:01.5', TIMESTAMP '2020-01-02 03:04:05'), '-1'),
  (5, json_array(X'00ff', CAST(repeat('a', 115) AS BINARY), b'101'), '"\\u0000\\u001f\\b\\f\\n\\r\\t\\u000b\\"\\\\/\\u007f😀"'),
  (6, json_object('large', repeat('x', 70000), 'small', CAST('[70000, 1]' AS JSON), 'n', -70000), NULL);
