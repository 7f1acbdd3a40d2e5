//! A DNS server whose records a test can change at any time.

use std::{
    collections::{HashMap, HashSet},
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
};

use hickory_proto::{
    op::{Message, OpCode, Query, ResponseCode},
    rr::{
        Name, RData, Record, RecordType,
        rdata::{CNAME, SOA, SRV, TXT},
    },
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    sync::watch,
    task::JoinSet,
};

/// Ends the answer to a CNAME loop.
const MAX_HOPS: usize = 8;

/// A longer reply is truncated, and must be asked for over TCP.
const LONGEST_DATAGRAM: usize = 512;

/// Answers over UDP and TCP. A name that it has not been given is NXDOMAIN.
pub struct Dns {
    pub address: SocketAddr,
    zone: Arc<Mutex<Zone>>,
    held: watch::Sender<Held>,
    _server: JoinSet<()>,
}

/// The questions whose replies wait.
type Held = HashSet<(Name, RecordType)>;

pub struct Srv<'a> {
    pub priority: u16,
    pub weight: u16,
    pub target: &'a str,
    pub port: u16,
}

struct Zone {
    entries: HashMap<Name, Entry>,
    ttl: u32,
    own_ttls: HashMap<Name, u32>,
    follows_aliases: bool,
    queries: Vec<Name>,
}

enum Entry {
    Records(Vec<RData>),
    Alias(Name),
    ServerFailure,
    Silence,
}

impl Dns {
    pub(crate) async fn start(address: SocketAddr) -> Self {
        let zone = Zone {
            entries: HashMap::new(),
            ttl: 60,
            own_ttls: HashMap::new(),
            follows_aliases: true,
            queries: vec![],
        };
        let zone = Arc::new(Mutex::new(zone));
        let mut server = JoinSet::new();
        let (held, holds) = watch::channel(Held::new());
        server.spawn(serve_udp(UdpSocket::bind(address).await.unwrap(), zone.clone(), holds));
        server.spawn(serve_tcp(TcpListener::bind(address).await.unwrap(), zone.clone()));
        Self { address, zone, held, _server: server }
    }

    /// Gives `name` these A and AAAA records, in place of whatever it had.
    pub fn host(&self, name: &str, addresses: impl IntoIterator<Item = impl Into<IpAddr>>) {
        let records = addresses.into_iter().map(|address| RData::from(address.into()));
        self.set(name, Entry::Records(records.collect()));
    }

    pub fn cname(&self, name: &str, target: &str) {
        self.set(name, Entry::Alias(absolute(target)));
    }

    pub fn srv<'a>(&self, name: &str, targets: impl IntoIterator<Item = Srv<'a>>) {
        let record = |Srv { priority, weight, target, port }| {
            RData::SRV(SRV::new(priority, weight, port, absolute(target)))
        };
        self.set(name, Entry::Records(targets.into_iter().map(record).collect()));
    }

    pub fn text(&self, name: &str, text: &str) {
        self.set(name, Entry::Records(vec![RData::TXT(TXT::try_from(text.to_owned()).unwrap())]));
    }

    /// Makes `name` NXDOMAIN again.
    pub fn remove(&self, name: &str) {
        self.zone.lock().unwrap().entries.remove(&absolute(name));
    }

    pub fn servfail(&self, name: &str) {
        self.set(name, Entry::ServerFailure);
    }

    pub fn never_answer(&self, name: &str) {
        self.set(name, Entry::Silence);
    }

    /// Keeps back the replies that would give the IPv4 addresses of `name`.
    pub fn hold_ipv4(&self, name: &str) {
        self.held.send_modify(|held| _ = held.insert((absolute(name), RecordType::A)));
    }

    pub fn hold_ipv6(&self, name: &str) {
        self.held.send_modify(|held| _ = held.insert((absolute(name), RecordType::AAAA)));
    }

    /// Sends all the replies that were kept back.
    pub fn release(&self) {
        self.held.send_modify(Held::clear);
    }

    /// The TTL of all answers from now on, negative ones too. It starts at 60.
    pub fn ttl(&self, seconds: u32) {
        self.zone.lock().unwrap().ttl = seconds;
    }

    /// A TTL for the records of this name alone.
    pub fn ttl_of(&self, name: &str, seconds: u32) {
        self.zone.lock().unwrap().own_ttls.insert(absolute(name), seconds);
    }

    /// Answers with a CNAME alone, so that the resolver must ask again for its target.
    pub fn answer_one_hop_at_a_time(&self) {
        self.zone.lock().unwrap().follows_aliases = false;
    }

    /// How many queries, of any type, asked for `name`.
    pub fn queries(&self, name: &str) -> usize {
        let name = absolute(name);
        self.zone.lock().unwrap().queries.iter().filter(|asked| **asked == name).count()
    }

    /// Starts the record of queries afresh.
    pub fn forget_queries(&self) {
        self.zone.lock().unwrap().queries.clear();
    }

    /// The name in each query so far, without its final dot.
    pub fn asked(&self) -> Vec<String> {
        let shown = |name: &Name| name.to_ascii().trim_end_matches('.').to_owned();
        self.zone.lock().unwrap().queries.iter().map(shown).collect()
    }

    fn set(&self, name: &str, entry: Entry) {
        self.zone.lock().unwrap().entries.insert(absolute(name), entry);
    }
}

async fn serve_udp(socket: UdpSocket, zone: Arc<Mutex<Zone>>, holds: watch::Receiver<Held>) {
    let (socket, mut packet, mut replies) = (Arc::new(socket), [0; 4096], JoinSet::new());
    loop {
        let (length, resolver) = socket.recv_from(&mut packet).await.unwrap();
        let request = Message::from_vec(&packet[..length]).expect("a well-formed DNS query");
        let query = &request.queries[0];
        let Some(mut response) = zone.lock().unwrap().answer(request.metadata.id, query) else {
            continue;
        };
        if response.to_vec().unwrap().len() > LONGEST_DATAGRAM {
            response.answers.clear();
            response.metadata.truncation = true;
        }
        let question = (query.name().clone(), query.query_type());
        let (socket, mut holds) = (socket.clone(), holds.clone());
        replies.spawn(async move {
            if holds.wait_for(|held| !held.contains(&question)).await.is_ok() {
                socket.send_to(&response.to_vec().unwrap(), resolver).await.unwrap();
            }
        });
        while replies.try_join_next().is_some() {}
    }
}

async fn serve_tcp(listener: TcpListener, zone: Arc<Mutex<Zone>>) {
    let mut connections = JoinSet::new();
    loop {
        connections.spawn(converse(listener.accept().await.unwrap().0, zone.clone()));
    }
}

async fn converse(mut stream: TcpStream, zone: Arc<Mutex<Zone>>) -> std::io::Result<()> {
    loop {
        let mut packet = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut packet).await?;
        let request = Message::from_vec(&packet).expect("a well-formed DNS query");
        let response = zone.lock().unwrap().answer(request.metadata.id, &request.queries[0]);
        if let Some(packet) = response.map(|response| response.to_vec().unwrap()) {
            stream.write_u16(packet.len().try_into().unwrap()).await?;
            stream.write_all(&packet).await?;
        }
    }
}

impl Zone {
    fn answer(&mut self, id: u16, query: &Query) -> Option<Message> {
        let mut name = query.name().clone();
        self.queries.push(name.clone());
        let mut response = Message::response(id, OpCode::Query);
        response.metadata.recursion_desired = true;
        response.metadata.recursion_available = true;
        response.add_query(query.clone());

        for _ in 0..MAX_HOPS {
            let ttl = self.own_ttls.get(&name).copied().unwrap_or(self.ttl);
            let record = |data| Record::from_rdata(name.clone(), ttl, data);
            match self.entries.get(&name) {
                Some(Entry::Silence) => return None,
                Some(Entry::Alias(target)) => {
                    response.add_answer(record(RData::CNAME(CNAME(target.clone()))));
                    name = target.clone();
                    if self.follows_aliases {
                        continue;
                    }
                }
                Some(Entry::Records(all)) => {
                    let asked = all.iter().filter(|data| data.record_type() == query.query_type());
                    response.add_answers(asked.cloned().map(record));
                }
                Some(Entry::ServerFailure) => {
                    response.metadata.response_code = ResponseCode::ServFail;
                    return Some(response);
                }
                None => response.metadata.response_code = ResponseCode::NXDomain,
            }
            break;
        }
        if response.answers.is_empty() {
            response.add_authority(self.start_of_authority());
        }
        Some(response)
    }

    /// Carries the TTL of a negative answer.
    fn start_of_authority(&self) -> Record {
        let soa = SOA::new(absolute("ns.test"), absolute("admin.test"), 1, 60, 60, 60, self.ttl);
        Record::from_rdata(absolute("test"), self.ttl, RData::SOA(soa))
    }
}

fn absolute(name: &str) -> Name {
    let mut name = Name::from_ascii(name).unwrap();
    name.set_fqdn(true);
    name
}
