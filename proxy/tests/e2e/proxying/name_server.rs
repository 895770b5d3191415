//! A DNS server whose answers depend on the name that is asked for.
//!
//! | Name | Answer |
//! |---|---|
//! | `missing.test` | No such name |
//! | `silent.test` | None at all |
//! | `alias.test` | Only that the name is an alias of `app.test` |
//! | `long.test` | Over UDP, that the answer is too long. Over TCP, as for any other name. |
//! | Any other | The sandbox's address |

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::sync::{Arc, Mutex};

const HEADER_BYTES: usize = 12;
const TYPE_IPV4: u8 = 1;
const TYPE_ALIAS: u8 = 5;

pub struct NameServer {
    /// The name in each query for IPv4 addresses that has come over UDP.
    names: Arc<Mutex<Vec<String>>>,
}

impl NameServer {
    /// Starts the server on `address`, whose IP address is also the one in the answers.
    pub fn start(address: SocketAddr) -> NameServer {
        let IpAddr::V4(ip) = address.ip() else { panic!("a sandbox has an IPv4 address") };
        let names = Arc::new(Mutex::new(Vec::new()));
        let server = NameServer { names: names.clone() };
        let socket = UdpSocket::bind(address).unwrap();
        std::thread::spawn(move || {
            let mut buffer = [0; 512];
            while let Ok((length, client)) = socket.recv_from(&mut buffer) {
                let query = &buffer[..length];
                if asks_for_ipv4(query) {
                    names.lock().unwrap().push(name_in(query));
                }
                if let Some(reply) = reply_to(query, ip.octets(), false) {
                    socket.send_to(&reply, client).unwrap();
                }
            }
        });
        let listener = TcpListener::bind(address).unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut length = [0; 2];
                stream.read_exact(&mut length).unwrap();
                let mut query = vec![0; u16::from_be_bytes(length).into()];
                stream.read_exact(&mut query).unwrap();
                let reply = reply_to(&query, ip.octets(), true).unwrap();
                stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).unwrap();
            }
        });
        server
    }

    /// Returns how often the IPv4 addresses of `name` have been asked for.
    pub fn queries_for(&self, name: &str) -> usize {
        self.names.lock().unwrap().iter().filter(|asked| *asked == name).count()
    }
}

fn asks_for_ipv4(query: &[u8]) -> bool {
    query[query.len() - 3] == TYPE_IPV4
}

fn name_in(query: &[u8]) -> String {
    let mut labels = Vec::new();
    let mut rest = &query[HEADER_BYTES..];
    while rest[0] > 0 {
        let (label, after) = rest[1..].split_at(rest[0].into());
        labels.push(String::from_utf8_lossy(label));
        rest = after;
    }
    labels.join(".")
}

fn reply_to(query: &[u8], ip: [u8; 4], is_tcp: bool) -> Option<Vec<u8>> {
    let mut reply = query.to_vec();
    // These flags mark a reply from a server that resolves recursively.
    reply[2] |= 0x80;
    reply[3] = 0x80;
    match name_in(query).as_str() {
        "silent.test" => return None,
        "missing.test" => reply[3] |= 3,
        "long.test" if !is_tcp => reply[2] |= 2,
        "alias.test" => add_record(&mut reply, TYPE_ALIAS, b"\x03app\x04test\0"),
        _ if asks_for_ipv4(query) => add_record(&mut reply, TYPE_IPV4, &ip),
        _ => {}
    }
    Some(reply)
}

/// Adds an answer for the name in the question, which is valid for an hour.
fn add_record(reply: &mut Vec<u8>, record_type: u8, data: &[u8]) {
    reply[7] += 1;
    reply.extend([0xc0, HEADER_BYTES as u8, 0, record_type, 0, 1, 0, 0, 0x0e, 0x10, 0, data.len() as u8]);
    reply.extend(data);
}
