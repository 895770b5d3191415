//! The status page and the routes behind it.

mod routes;
