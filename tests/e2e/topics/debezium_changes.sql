BEGIN;
INSERT INTO common VALUES
    (2, true, -32768, 9223372036854775807, 0.1, -1.5e300, -1234567890.12, 1234567890123456789012345678901234567890.0123456789,
     -0.000128, -1234567.89, 'ab', 'Åsa "\', E'a\n\t\x01\x7f 😀', '\x00ff', '1969-12-31', '23:59:59.999999', '01:02:03.4',
     '1969-12-31 23:59:59.000001', '2026-03-02 14:07:11.12', '2026-03-02 14:07:11.5+02', 'f47ac10b-58cc-4372-a567-0e02b2c3d479',
     '{"a":  1}', '{"b": [null]}', '<a>b</a>', '{1,NULL,-3}', '{a,"b \"c\\",NULL,"NULL",""}'),
    (3, false, 0, 0, 0, 0, 0, 0, 1200, 0, '', '', '', '', '2000-02-29', '00:00', '00:00', '2000-01-01', '2000-01-01',
     '2000-01-01 00:00+00', NULL, 'null', '1', NULL, '{}', '{}');
INSERT INTO common (id) SELECT generate_series(4, 20);
INSERT INTO keyless VALUES ('a'), ('b');
UPDATE common SET price = 1.28, long = 'changed' WHERE id IN (1, 3);
UPDATE common SET id = 100 WHERE id = 4;
DELETE FROM common WHERE id = 5;
-- Stored out of line, and then left alone.
UPDATE common SET long = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n) WHERE id = 6;
UPDATE common SET small = 1 WHERE id = 6;
COMMIT;

INSERT INTO edges VALUES
    (1, 1e-7, 12345678.9, 1.500, -99999, '0044-03-15 BC', '24:00', '12:00:01', '01:02:03.45+05:30', '0044-03-15 12:00 BC',
     '1900-01-01 00:00:01', '0044-03-15 12:00+00 BC', '2026-03-02 14:07:00+00', '2026-03-02 14:07:11.1+00',
     '1 year -2 months 3 days -04:05:06.5', 'so so', '1', '000100000011', '0010', '10.0.0.1/8', '10.0.0.0/8', '08:00:2b:01:02:03',
     '[1,5)', '[2020-01-01,)', 4294967295, '(1.5,-2)', 'a=>"b \"", c=>NULL', 'a.b', 'Abc', 'a fat cat',
     '{t,f,NULL}', '{-9223372036854775808}', '{1.5,1e20}', '{1.50,NULL}', '{1.50,100}', '{"a,b"}', '{"\\x00ff"}', '{2020-01-01}',
     '{"2020-01-01 01:02:03.456789"}', '{"2020-01-01 01:02:03.4+00"}', '{f47ac10b-58cc-4372-a567-0e02b2c3d479}',
     '{"{\"a\": 1}"}', '{sad,"so so"}');
INSERT INTO edges (id, single, double, day, moment, moment0, instant, zoned, span, bits) VALUES
    (2, 'Infinity', 'NaN', 'infinity', 'infinity', 'infinity', 'infinity', '00:00+00', '0', '000000000000'),
    (3, '-0', '-Infinity', '-infinity', '-infinity', '-infinity', '-infinity', '23:00-02', '-100:00:00', '111111111111'),
    (4, 3.4e38, 0.001, '12345-01-01', '12345-01-01', '1582-10-10', '12345-01-01 00:00+00', '24:00+00', '1 day', NULL);

BEGIN;
INSERT INTO keys (word, double, price) SELECT E'"\\/\b\f\r\x1f é😀' || n, 10.0 ^ (n - 6), n * 0.64 FROM generate_series(1, 16) n;
UPDATE keys SET note = 'changed' WHERE price < 2;
DELETE FROM keys WHERE price > 9;
UPDATE keyless SET word = 'c' WHERE word = 'a';
DELETE FROM keyless WHERE word = 'b';
COMMIT;

TRUNCATE keyless;
