//! The status page and the routes behind it.

mod browser;
mod description;
mod routes;
mod viewing;

const USAGE_BLOCK: &str =
    "usage { tenant $arg_tenant$http_x_tenant; stock held { value $arg_held; } flow requests; }";
