-- Values that a careless conversion would round, cut or misread. `sample` is not captured: tests copy from it.
CREATE SCHEMA fixture;
CREATE TABLE fixture.sample (
    id int,
    small smallint, big bigint, exact numeric, fixed numeric(30, 10), single real, double float8, flag boolean,
    words text, padded char(4), short varchar(6), raw bytea, bits varbit, token uuid,
    day date, clock time, zoned_clock timetz, moment timestamp, instant timestamptz, span interval,
    document json, tree jsonb, numbers int[], labels text[], period tstzrange, network inet, spot point
);
INSERT INTO fixture.sample (id) VALUES (1);
INSERT INTO fixture.sample (id, small, big, exact, fixed, single, double, flag) VALUES
    (2, -32768, -9223372036854775808, 'NaN', 0.0000000001, '-0', '-0', true),
    (3, 32767, 9223372036854775807, '-Infinity', -99999999999999999999.9999999999, 'NaN', 'Infinity', false),
    (4, 0, 9007199254740993, 7.000, 1, 1.4e-45, 4.9e-324, NULL),
    (5, 0, 0, 1e120 + 1e-120, 0, 3.4028235e38, 0.1::float8 + 0.2::float8, NULL),
    (6, 0, 0, 0, 0, 16777216, 1.7976931348623157e308, NULL);
INSERT INTO fixture.sample (id, words, padded, short, raw, bits, token) VALUES
    (7, '', '', '', '', '', '00000000-0000-0000-0000-000000000000'),
    (8, E'tab\t line\n return\r slash\\ quote'' double" $1', 'a', 'b  ', '\x00ff5c0a27', '0010', NULL),
    (9, E'\\N', 'NULL', E'\\.', '\x5c78', '1', 'ffffffff-ffff-ffff-ffff-ffffffffffff'),
    (10, U&'\FEFFe\0301 \+01F980 \05D0', 'ßßßß', '日本語日本語', NULL, NULL, NULL),
    (11, '''); DROP TABLE edge; --', NULL, '{a,b}', NULL, NULL, NULL);
INSERT INTO fixture.sample (id, day, clock, zoned_clock, moment, instant, span) VALUES
    (12, 'infinity', '24:00', '00:00+15:59', '-infinity', 'infinity', '-1 year 2 days -00:00:00.000001'),
    (13, '0753-04-21 BC', '23:59:59.999999', '12:00-03:30', '294276-12-31 23:59:59.999999', '1883-11-18 11:00-04:56:02', '36 hours'),
    (14, '2031-02-03', '00:00', NULL, '2031-03-30 02:30', '2031-10-26 02:30:00.000001+02', '-3 days -04:05:06');
INSERT INTO fixture.sample (id, document, tree, numbers, labels, period, network, spot) VALUES
    (15, '{"b": 1,  "b": 2.0, "a": "\u0000"}', '{"n": 1.10, "deep": [[null]]}', '[-1:0]={5,NULL}', '{"NULL",NULL,"","a,\"b\\"}',
     'empty', '::ffff:192.0.2.1/120', '(0.1,-1e300)'),
    (16, 'null', 'null', '{{1,2},{3,4}}', '{}', '[2031-01-01,)', '192.0.2.0/24', NULL);

CREATE TABLE edge (LIKE fixture.sample, PRIMARY KEY (id));
CREATE TABLE edge_keyless (LIKE fixture.sample);
INSERT INTO edge SELECT * FROM fixture.sample;
INSERT INTO edge_keyless SELECT * FROM fixture.sample;
