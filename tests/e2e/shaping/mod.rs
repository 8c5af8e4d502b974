//! Row filters, masks, erasure, versions and tenants.

mod conditions;
mod sink_rules;
mod source;
mod tenants;
mod versions;
