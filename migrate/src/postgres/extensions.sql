-- The extensions that the server has, and whether it takes a superuser to create each.
SELECT name, superuser AND NOT trusted AS needs_superuser
FROM pg_available_extension_versions JOIN pg_available_extensions USING (name) WHERE version = default_version
