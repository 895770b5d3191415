//! The `geo` directive, which defines a variable by looking up an IP address in a table.
//!
//! A *template* is an argument that may hold variables. A `Scope` is the view of one request from which
//! variables are read.

mod table;

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use self::table::{AddressTable, parse_network};
use super::scope::Scope;
use super::template::Template;
use super::variable::{DerivedVariable, Requirements, Text};
use crate::request::forwarded::forwarded_client;
use crate::syntax::{Directive, Result, Word};

/// As in nginx, this is looked up in place of text that is no address, and for a client on a Unix socket.
const INVALID_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::BROADCAST);

/// A compiled `geo [SOURCE] $NAME { ... }`. The lookup runs each time that the variable is read.
pub(super) struct Geo {
    /// The text of the address to look up. `None` stands for the client's address.
    source: Option<Template>,
    /// If the address is in one of these networks, the address in `X-Forwarded-For` is looked up instead.
    proxies: Vec<IpNet>,
    /// Whether the addresses of `proxies` are skipped in `X-Forwarded-For` too.
    is_recursive: bool,
    table: AddressTable,
}

impl Geo {
    /// Returns the source of a `geo`, if it has one, and the word that names its variable.
    pub(super) fn source_and_name(directive: &Directive) -> Result<(Option<&Word>, &Word)> {
        match &*directive.arguments {
            [name] => Ok((None, name)),
            [source, name] => Ok((Some(source), name)),
            _ => Err(directive.wrong_argument_count(1, 2)),
        }
    }

    /// Reads a `geo` block. `compile` turns its source into a template.
    pub(super) fn read(
        directive: &Directive,
        compile: impl FnOnce(&Word) -> Result<Template>,
    ) -> Result<Geo> {
        let (source, _name) = Geo::source_and_name(directive)?;
        if let Some(source) = source
            && !source.has_variable()
        {
            return Err(source.expected("a variable that holds an address, such as $remote_addr"));
        }
        let mut geo = Geo {
            source: source.map(compile).transpose()?,
            proxies: Vec::new(),
            is_recursive: false,
            table: AddressTable::for_networks(),
        };
        let lines = directive.required_body()?;
        if lines.iter().any(|line| line.name.text() == "ranges") {
            geo.table = AddressTable::for_ranges();
        }
        for line in lines {
            geo.read_line(line)?;
        }
        Ok(geo)
    }

    fn read_line(&mut self, line: &Directive) -> Result<()> {
        match line.name.text() {
            // `volatile` turns off nginx's caching of the value, and there is no such cache here.
            "ranges" | "volatile" => {
                let [] = line.args()?;
            }
            "proxy_recursive" => {
                let [] = line.args()?;
                self.is_recursive = true;
            }
            "proxy" => {
                let [word] = line.args()?;
                self.proxies.push(parse_network(word)?);
            }
            "default" => {
                let [value] = line.args()?;
                self.table.set_default(value.text());
            }
            "delete" => {
                let [key] = line.args()?;
                self.table.delete(key)?;
            }
            _ => {
                let [value] = line.args()?;
                self.table.insert(&line.name, value.text())?;
            }
        }
        Ok(())
    }

    fn address(&self, scope: &Scope<'_>) -> Option<IpAddr> {
        let address = match &self.source {
            Some(source) => std::str::from_utf8(&source.render(scope)).ok()?.parse().ok()?,
            None => scope.client()?,
        };
        let address = address.to_canonical();
        if self.proxies.is_empty() {
            return Some(address);
        }
        let lines = scope.request().headers.get_all("x-forwarded-for");
        Some(forwarded_client(address, lines, &self.proxies, self.is_recursive).unwrap_or(address))
    }
}

impl DerivedVariable for Geo {
    fn requirements(&self) -> Requirements {
        let mut requirements = self.source.as_ref().map(Template::requirements).unwrap_or_default();
        requirements.map_depth += 1;
        requirements
    }

    fn append(&self, scope: &Scope<'_>, output: &mut Text) {
        let address = self.address(scope).unwrap_or(INVALID_ADDRESS);
        output.extend_from_slice(self.table.find(address).as_bytes());
    }
}
