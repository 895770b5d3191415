//! `set_real_ip_from` and its companions: believing a load balancer about who the client is.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::{HeaderMap, HeaderName};
use ipnet::IpNet;

use super::block::Block;
use super::error::Result;
use super::values;

#[derive(Clone)]
pub(crate) struct RealIp {
    trusted: Arc<[IpNet]>,
    header: HeaderName,
    is_recursive: bool,
}

impl Default for RealIp {
    fn default() -> RealIp {
        RealIp { trusted: Arc::default(), header: HeaderName::from_static("x-real-ip"), is_recursive: false }
    }
}

impl RealIp {
    /// These settings, with those of `block` in their place.
    pub(super) fn refined(&self, block: Block<'_>) -> Result<RealIp> {
        let trusted = block.all("set_real_ip_from").map(|directive| {
            let [word] = directive.args()?;
            values::network(word).ok_or_else(|| word.is_not("an address, or a network such as 10.0.0.0/8"))
        });
        let trusted: Arc<[IpNet]> = trusted.collect::<Result<_>>()?;
        let header = block.value("real_ip_header", |word| match &*word.text {
            "proxy_protocol" => Err(word.fault("the PROXY protocol is not supported; name a header")),
            _ => values::header_name(word),
        })?;
        Ok(RealIp {
            trusted: if trusted.is_empty() { self.trusted.clone() } else { trusted },
            header: header.unwrap_or_else(|| self.header.clone()),
            is_recursive: block.value("real_ip_recursive", values::switch)?.unwrap_or(self.is_recursive),
        })
    }

    /// The client behind `peer`, if that is trusted and names one. The header is read from its end,
    /// since the client can put anything at its start.
    pub(crate) fn client(
        &self,
        peer: impl FnOnce() -> Option<IpAddr>,
        headers: &HeaderMap,
    ) -> Option<IpAddr> {
        let is_trusted = |address: &IpAddr| self.trusted.iter().any(|network| network.contains(address));
        self.trusted.first().and_then(|_| peer()).filter(is_trusted)?;
        let lines = headers.get_all(&self.header).into_iter().rev();
        let named = lines
            .flat_map(|line| line.as_bytes().rsplit(|byte| b", \t".contains(byte)))
            .filter(|text| !text.is_empty());
        let parse = |text: &[u8]| {
            let text = std::str::from_utf8(text).ok()?;
            text.parse().or_else(|_| text.parse().map(|address: SocketAddr| address.ip())).ok()
        };
        let mut client = None;
        for address in named.map_while(parse).map(|address: IpAddr| address.to_canonical()) {
            client = Some(address);
            if !self.is_recursive || !is_trusted(&address) {
                break;
            }
        }
        client
    }
}
