//! Sending DNS queries to name servers: over UDP, and over TCP if an answer is too long for that.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::error::ResolveError;
use super::message::{Answer, Query, RecordType, Reply};

/// How long one name server has to answer before the query is sent again, to the next.
const RESEND_INTERVAL: Duration = Duration::from_secs(2);
/// The most aliases (CNAME records) that are followed with a further query.
const MAX_ALIASES: usize = 8;
const MAX_DATAGRAM_BYTES: usize = 4096;

/// The name servers to ask, and which kinds of address to ask for.
pub(crate) struct NameServers {
    pub(crate) addresses: Vec<SocketAddr>,
    pub(crate) wants_ipv4: bool,
    pub(crate) wants_ipv6: bool,
}

/// A name's addresses, of which there is at least one.
pub(super) struct Found {
    pub(super) addresses: Vec<IpAddr>,
    /// How long the name server says that the addresses are valid.
    pub(super) lifetime: Duration,
}

impl NameServers {
    /// Asks for the IPv4 and the IPv6 addresses of `name` at once. It is enough if either query finds any.
    pub(super) async fn find_addresses(&self, name: &str, limit: Duration) -> Result<Found, ResolveError> {
        let find = |record_type, is_wanted: bool| async move {
            if !is_wanted {
                return Err(ResolveError::NotFound);
            }
            timeout(limit, self.find_records(name, record_type)).await.unwrap_or(Err(ResolveError::TimedOut))
        };
        match tokio::join!(find(RecordType::Ipv4, self.wants_ipv4), find(RecordType::Ipv6, self.wants_ipv6)) {
            (Ok(ipv4), Ok(ipv6)) => Ok(Found {
                addresses: [ipv4.addresses, ipv6.addresses].concat(),
                lifetime: ipv4.lifetime.min(ipv6.lifetime),
            }),
            (Ok(found), Err(_)) | (Err(_), Ok(found)) => Ok(found),
            (Err(ResolveError::NotFound), Err(error)) | (Err(error), Err(_)) => Err(error),
        }
    }

    async fn find_records(&self, name: &str, record_type: RecordType) -> Result<Found, ResolveError> {
        let mut name = name.as_bytes().to_vec();
        let mut lifetime = Duration::MAX;
        for _ in 0..=MAX_ALIASES {
            let answer = self.ask_in_turn(&Query::new(random_id()?, &name, record_type)?).await?;
            lifetime = lifetime.min(Duration::from_secs(answer.seconds_valid.into()));
            if !answer.addresses.is_empty() {
                return Ok(Found { addresses: answer.addresses, lifetime });
            }
            name = answer.alias.ok_or(ResolveError::NotFound)?;
        }
        Err(ResolveError::NotFound)
    }

    /// Asks each server in turn until one answers. This goes round again for as long as any server is silent.
    async fn ask_in_turn(&self, query: &Query) -> Result<Answer, ResolveError> {
        // The sockets stay open from round to round, so that an answer is still accepted if it is late.
        let mut sockets: Vec<Option<UdpSocket>> = self.addresses.iter().map(|_| None).collect();
        loop {
            let mut last_error = ResolveError::TimedOut;
            let mut is_any_silent = false;
            for (&server, socket) in self.addresses.iter().zip(&mut sockets) {
                match timeout(RESEND_INTERVAL, ask(server, socket, query)).await {
                    Ok(Ok(answer)) => return Ok(answer),
                    Ok(Err(error)) => last_error = error,
                    Err(_) => is_any_silent = true,
                }
            }
            if !is_any_silent {
                return Err(last_error);
            }
        }
    }
}

impl From<io::Error> for ResolveError {
    fn from(error: io::Error) -> ResolveError {
        ResolveError::Unreachable(error.kind())
    }
}

/// Returns an id for a query. The id and the socket's port are random, so that an answer is hard to forge.
fn random_id() -> io::Result<u16> {
    let mut bytes = [0; 2];
    openssl::rand::rand_bytes(&mut bytes)?;
    Ok(u16::from_be_bytes(bytes))
}

/// Sends `query` on `socket`, which is opened if necessary, and waits for the answer.
async fn ask(
    server: SocketAddr,
    socket: &mut Option<UdpSocket>,
    query: &Query,
) -> Result<Answer, ResolveError> {
    let socket = match socket {
        Some(socket) => socket,
        None => socket.insert(open_socket(server).await?),
    };
    socket.send(query.bytes()).await?;
    let mut datagram = vec![0; MAX_DATAGRAM_BYTES];
    loop {
        let length = socket.recv(&mut datagram).await?;
        match query.read_reply(&datagram[..length])? {
            Reply::Answer(answer) => return Ok(answer),
            Reply::Truncated => return ask_over_tcp(server, query).await,
            Reply::Unrelated => {}
        }
    }
}

async fn open_socket(server: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    // A connected socket receives only from the server.
    socket.connect(server).await?;
    Ok(socket)
}

async fn ask_over_tcp(server: SocketAddr, query: &Query) -> Result<Answer, ResolveError> {
    // Over TCP, each message follows its length.
    let length = u16::try_from(query.bytes().len()).map_err(|_| ResolveError::InvalidName)?;
    let mut stream = TcpStream::connect(server).await?;
    stream.write_all(&[&length.to_be_bytes(), query.bytes()].concat()).await?;
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    match query.read_reply(&message)? {
        Reply::Answer(answer) => Ok(answer),
        Reply::Truncated | Reply::Unrelated => Err(ResolveError::Malformed),
    }
}
