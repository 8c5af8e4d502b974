//! Row filters, masks, erasure, versions and tenants.

mod conditions;
mod erase;
mod fit;
mod keep;
mod moves;
mod sink_rules;
mod source;
mod tenants;
mod versions;
