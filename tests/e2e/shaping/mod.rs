//! Row filters, masks, erasure, versions and tenants.

mod conditions;
mod erase;
mod keep;
mod sink_rules;
mod source;
mod tenants;
mod versions;
