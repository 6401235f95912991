//! The examples for one cluster, end to end. Those for a fleet are in `fleet::example`.

mod app_operator;
mod database_operator;
mod manual;
mod restarter;
mod rights;
