//! Test code that needs the crate's internals. None of it is compiled for users.

pub mod fuzzing;
#[cfg(test)]
mod imports;
#[cfg(test)]
mod leases;
