//! Row filters, masks, erasure, versions and tenants.

mod sink_rules;
mod tenants;
mod versions;
