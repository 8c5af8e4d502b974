CREATE TABLE own_types (id int PRIMARY KEY, a uuid, b inet4, c inet6, d json, e varchar(255) COMPRESSED CHARSET latin1,
  f blob COMPRESSED, g varchar(5) COLLATE utf8mb4_uca1400_ai_ci);
INSERT INTO own_types VALUES
  (1, '123e4567-e89b-12d3-a456-426655440000', '1.2.0.0', '::', '{"a":  1.0}', repeat('é', 255), repeat('ab', 9999),
   'é'),
  (2, 'f81d4fae-7dec-41d0-a765-00a0c91e6bf6', '0.0.0.0', '::1', NULL, 'a', X'00', NULL),
  (3, '00000000-0000-0000-0000-000000000000', NULL, '::1.2.3.4', NULL, '', NULL, NULL),
  (4, NULL, NULL, '::ffff:1.2.3.4', NULL, NULL, NULL, NULL),
  (5, NULL, NULL, '1:0:2:3:4:5:6:7', NULL, NULL, NULL, NULL),
  (6, NULL, NULL, '1:0:0:2:0:0:3:0', NULL, NULL, NULL, NULL),
  (7, NULL, NULL, '1::', NULL, NULL, NULL, NULL),
  (8, NULL, NULL, '1:2:3:4:5:6:7:8', NULL, NULL, NULL, NULL);
