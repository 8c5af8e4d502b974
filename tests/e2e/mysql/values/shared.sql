SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00';

CREATE TABLE integers (id int PRIMARY KEY, a year, b bit(1), c tinyint, d tinyint unsigned, e smallint,
  f smallint unsigned, g mediumint, h mediumint unsigned, i int, j int unsigned, k bigint, l bigint unsigned,
  m bigint(20) zerofill, n int(6) zerofill, o bit(9), p bit(64));
INSERT INTO integers VALUES
  (1, 0, 0, -128, 0, -32768, 0, -8388608, 0, -2147483648, 0, -9223372036854775808, 0, 0, 0, 0, 0),
  (2, 1901, 1, 127, 255, 32767, 65535, 8388607, 16777215, 2147483647, 4294967295, 9223372036854775807,
   18446744073709551615, 7, 7, 511, 18446744073709551615),
  (3, 2155, NULL, -5, 5, -5, 5, -5, 5, -5, 5, -5, 5, NULL, NULL, 256, 1);

CREATE TABLE fractions (id int PRIMARY KEY, a decimal(65,30), b decimal(18,9), c decimal(19), d decimal(4,4),
  e decimal(8,2) zerofill, f float, g double, h float(7,3) zerofill, i double(20,2));
INSERT INTO fractions VALUES
  (1, concat(repeat(9, 35), '.', repeat(9, 30)), -0.5, 1000000000, -0.0001, 0, 3.4028234e38, -1.7976931348623157e308,
   1.1, 1.1),
  (2, concat('-', repeat(9, 35), '.', repeat(9, 30)), 100000000.000000001, -1000000000000000000, 0.9999, 1.5, 1.4e-45,
   5e-324, 9999.999, -123456789012345.67),
  (3, '-1e-30', 0, 0, 0, NULL, 0.1, 0.1e0 + 0.2e0, NULL, NULL),
  (4, 0, NULL, NULL, NULL, NULL, 16777217, -1.2345678901234567e-15, NULL, NULL);

CREATE TABLE times (id int PRIMARY KEY, a date, b time, c time(1), d time(2), e time(3), f time(5), g time(6),
  h datetime, i datetime(1), j datetime(4), k datetime(6), l timestamp NULL, m timestamp(1) NULL, n timestamp(3) NULL,
  o timestamp(6) NULL);
INSERT INTO times VALUES
  (1, '0000-00-00', '-838:59:59', '-838:59:59', '-838:59:59', '-838:59:59', '-838:59:59', '-838:59:59', '0000-00-00',
   '0000-00-00', '0000-00-00', '0000-00-00', '0000-00-00', '0000-00-00', '0000-00-00', '0000-00-00'),
  (2, '9999-12-31', '838:59:59', '838:59:59', '838:59:59', '838:59:59', '838:59:59', '838:59:59',
   '9999-12-31 23:59:59', '9999-12-31 23:59:59.9', '9999-12-31 23:59:59.9999', '9999-12-31 23:59:59.999999',
   '2038-01-19 03:14:07', '2038-01-19 03:14:07.9', '2038-01-19 03:14:07.999', '2038-01-19 03:14:07.999999'),
  (3, '2020-02-31', '-00:00:01', '-00:00:00.1', '-00:00:00.01', '-00:00:00.001', '-00:00:00.00001', '-00:00:00.000001',
   '2020-00-10 10:00:00', '2020-00-10 10:00:00.1', '2020-00-10 10:00:00.1', '2020-00-10 10:00:00.1',
   '1970-01-01 00:00:01', '1970-01-01 00:00:01.1', '1970-01-01 00:00:01.1', '1970-01-01 00:00:01.1'),
  (4, '2020-00-10', '00:00:00', '-10:20:30.9', '-10:20:30.98', '-10:20:30.987', '-10:20:30.98765', '-10:20:30.987654',
   NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

CREATE TABLE strings (id int PRIMARY KEY, a geometry, b point, c char(255) CHARSET utf8mb4, d char(3) CHARSET latin1,
  e char(3) CHARSET utf32, f varchar(63) CHARSET utf8mb4, g varchar(64) CHARSET utf8mb4, h binary(4), i varbinary(300),
  j tinytext CHARSET cp1251, k text, l mediumblob, m longtext, n enum('a', 'it''s', 'é') CHARSET latin1,
  o enum('a', 'я') CHARSET ucs2, p set('a', 'b', 'я') CHARSET utf16,
  q set('1', '2', '3', '4', '5', '6', '7', '8', '9'));
INSERT INTO strings VALUES
  (1, ST_GeomFromText('POLYGON((0 0, 1 0, 1 1, 0 0))', 3857), point(1, -2.5), repeat('😀', 255), 'é ', 'é ', 'a  ', '😀',
   X'0100', X'00ff00', 'я', repeat('x', 65535), repeat(X'ff', 70000), '', 'é', 'я', 'я,a', 511),
  (2, NULL, NULL, ' a  ', '\t', '', '', NULL, '', '', NULL, NULL, NULL, NULL, 2, NULL, '', 256),
  (3, NULL, NULL, '', NULL, NULL, NULL, NULL, X'20202020', NULL, NULL, NULL, NULL, NULL, 'a', NULL, NULL, NULL);
