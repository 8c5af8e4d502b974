//! Row filters, masks, erasure, versions and tenants.

mod tenants;
