-- Changes when a trigger that runs the function `capture` is made, dropped, disabled or enabled.
SELECT hashtext(string_agg(concat(oid, ' ', xmin), ' ' ORDER BY oid))::oid::int8 FROM pg_trigger WHERE tgfoid = capture
