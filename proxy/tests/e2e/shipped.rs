//! The confs, dashboard, alerts and manual that ship with the program.
