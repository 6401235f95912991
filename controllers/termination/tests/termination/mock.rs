//! A metadata service on loopback. It refuses what the real one would, and answers as it is told.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use fleetwatch_testenv::eventually;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use crate::support::in_seconds;

/// AWS's items other than the spot notice, for [`Mock::set_item`].
pub const LIFECYCLE_STATE: &str = "GET /latest/meta-data/autoscaling/target-lifecycle-state";
pub const MAINTENANCE: &str = "GET /latest/meta-data/events/maintenance/scheduled";
const INSTANCE_ACTION: &str = "GET /latest/meta-data/spot/instance-action";
const PREEMPTED: &str = "GET /computeMetadata/v1/instance/preempted";

/// The name of the mock's Azure machine, which is not that of any node.
pub const MACHINE: &str = "aks-spot-vmss_3";

#[derive(Clone)]
pub enum Answer {
    /// These bytes, and then the end of the connection.
    Bytes(Vec<u8>),
    /// These bytes, and then silence.
    Stall(Vec<u8>),
    /// The standing answer, once it is something else.
    Later,
}

pub fn reply(status: u16, body: impl AsRef<[u8]>) -> Answer {
    let body = body.as_ref();
    let head = format!(
        "HTTP/1.1 {status} Mock\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    Answer::Bytes([head.as_bytes(), body].concat())
}

pub fn scheduled_event(kind: &str, machines: &[&str]) -> String {
    let event = json!({
        "EventId": "1", "EventType": kind, "EventStatus": "Scheduled",
        "ResourceType": "VirtualMachine", "Resources": machines, "NotBefore": http_date(in_seconds(30)),
    });
    json!({"DocumentIncarnation": 2, "Events": [event]}).to_string()
}

/// An event for the mock's machine.
pub fn azure_event(kind: &str, status: &str, not_before: &str) -> String {
    let event = json!({
        "EventId": "1", "EventType": kind, "EventStatus": status, "Resources": [MACHINE], "NotBefore": not_before,
    });
    json!({"DocumentIncarnation": 2, "Events": [event]}).to_string()
}

pub fn http_date(time: Timestamp) -> String {
    time.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()
}

pub fn instance_action(action: &str, time: Timestamp) -> String {
    json!({"action": action, "time": time.to_string()}).to_string()
}

pub fn maintenance(state: &str, start: Timestamp) -> String {
    let date = |second| {
        Timestamp::from_second(second)
            .unwrap()
            .strftime("%-d %b %Y %H:%M:%S GMT")
            .to_string()
    };
    let event = json!({
        "Code": "system-reboot", "Description": "scheduled reboot", "EventId": "instance-event-1", "State": state,
        "NotBefore": date(start.as_second()), "NotAfter": date(start.as_second() + 7200),
    });
    json!([event]).to_string()
}

pub struct Mock {
    url: String,
    service: Arc<Service>,
    _server: JoinSet<()>,
}

struct Service {
    platform: &'static str,
    standing: watch::Sender<Answer>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    script: VecDeque<Answer>,
    /// For AWS's token and Azure's machine name.
    side_script: VecDeque<Answer>,
    items: BTreeMap<&'static str, Answer>,
    allows_imds_v1: bool,
    polls: usize,
    last_poll: String,
    tokens: usize,
    revoked: usize,
    strays: Vec<String>,
}

impl Mock {
    /// It says that nothing is due.
    pub async fn start(platform: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let service = Arc::new(Service {
            platform,
            standing: watch::Sender::new(Answer::Later),
            state: Mutex::default(),
        });
        let (mut server, shared) = (JoinSet::new(), service.clone());
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(shared.clone().serve(stream));
            }
        });
        let mock = Self {
            url,
            service,
            _server: server,
        };
        mock.withdraw_notice();
        mock
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn platform(&self) -> &'static str {
        self.service.platform
    }

    /// The body of this cloud's notice.
    pub fn notice(&self) -> String {
        match self.platform() {
            "AWS" => instance_action("terminate", in_seconds(120)),
            "GCP" => "TRUE".into(),
            _ => scheduled_event("Preempt", &[MACHINE]),
        }
    }

    pub fn give_notice(&self) {
        self.answer(reply(200, self.notice()));
    }

    pub fn withdraw_notice(&self) {
        self.answer(match self.platform() {
            "AWS" => reply(404, "Not Found"),
            "GCP" => reply(200, "FALSE"),
            _ => reply(200, r#"{"DocumentIncarnation": 1, "Events": []}"#),
        });
    }

    /// Sets the standing answer, for polls beyond the script.
    pub fn answer(&self, answer: Answer) {
        self.service.standing.send_replace(answer);
    }

    pub fn script(&self, answers: impl IntoIterator<Item = Answer>) {
        self.service.state.lock().script.extend(answers);
    }

    /// Scripts the requests that are no polls: for AWS's token, or Azure's machine name.
    pub fn side_script(&self, answers: impl IntoIterator<Item = Answer>) {
        self.service.state.lock().side_script.extend(answers);
    }

    pub fn set_item(&self, item: &'static str, answer: Answer) {
        self.service.state.lock().items.insert(item, answer);
    }

    pub fn allow_imds_v1(&self) {
        self.service.state.lock().allows_imds_v1 = true;
    }

    /// The method and the path of the latest poll.
    pub fn last_poll(&self) -> String {
        self.service.state.lock().last_poll.clone()
    }

    pub fn polls(&self) -> usize {
        self.service.state.lock().polls
    }

    pub fn tokens_issued(&self) -> usize {
        self.service.state.lock().tokens
    }

    pub fn revoke_tokens(&self) {
        let mut state = self.service.state.lock();
        state.revoked = state.tokens;
    }

    /// Requests that the cloud does not document.
    pub fn strays(&self) -> Vec<String> {
        self.service.state.lock().strays.clone()
    }

    /// Waits until the handler has used up the scripts, judged every answer in them, and polled again.
    pub async fn played_out(&self) {
        let is_over = || {
            let state = self.service.state.lock();
            state.script.is_empty() && state.side_script.is_empty()
        };
        eventually("the end of the script", async || is_over()).await;
        let polls = self.polls();
        eventually("two more polls", async || self.polls() >= polls + 2).await;
    }
}

impl Service {
    async fn serve(self: Arc<Self>, stream: TcpStream) -> std::io::Result<()> {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head).await? > "\r\n".len() {}
        let mut answer = self.route(&head);
        if let Answer::Later = answer {
            let mut standing = self.standing.subscribe();
            answer = standing
                .wait_for(|answer| !matches!(answer, Answer::Later))
                .await
                .unwrap()
                .clone();
        }
        if let Answer::Bytes(bytes) | Answer::Stall(bytes) = &answer {
            stream.write_all(bytes).await?;
        }
        if let Answer::Stall(_) = answer {
            stream.read_to_end(&mut Vec::new()).await?;
        }
        Ok(())
    }

    fn route(&self, head: &str) -> Answer {
        let request = head
            .lines()
            .next()
            .unwrap_or_default()
            .trim_end_matches(" HTTP/1.1");
        let header = |wanted: &str| {
            let mut headers = head.lines().filter_map(|line| line.split_once(": "));
            headers
                .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
                .map_or("", |(_, value)| value)
        };
        let lifetime = header("X-aws-ec2-metadata-token-ttl-seconds")
            .parse()
            .unwrap_or(0);
        let mut state = self.state.lock();
        match (self.platform, request) {
            ("AWS", "PUT /latest/api/token") if (1..=21_600).contains(&lifetime) => {
                return state.side_script.pop_front().unwrap_or_else(|| {
                    state.tokens += 1;
                    reply(200, format!("token-{}", state.tokens))
                });
            }
            ("AWS", INSTANCE_ACTION | LIFECYCLE_STATE | MAINTENANCE) => {
                let token = header("X-aws-ec2-metadata-token");
                let serial = token.trim_start_matches("token-").parse().unwrap_or(0);
                let is_allowed_v1 = token.is_empty() && state.allows_imds_v1;
                if !is_allowed_v1 && !(state.revoked + 1..=state.tokens).contains(&serial) {
                    return reply(401, "");
                }
                match (request, state.items.get(request)) {
                    (_, Some(answer)) => return answer.clone(),
                    (LIFECYCLE_STATE, None) => return reply(404, "Not Found"),
                    (MAINTENANCE, None) => return reply(200, "[]"),
                    _ => {}
                }
            }
            ("GCP", _)
                if request.split('?').next() == Some(PREEMPTED)
                    && header("Metadata-Flavor") == "Google" => {}
            ("Azure", "GET /metadata/scheduledevents?api-version=2020-07-01")
                if header("Metadata") == "true" => {}
            ("Azure", "GET /metadata/instance/compute/name?api-version=2019-08-01&format=text")
                if header("Metadata") == "true" =>
            {
                return state
                    .side_script
                    .pop_front()
                    .unwrap_or_else(|| reply(200, MACHINE));
            }
            (_, "") => return reply(400, ""),
            _ => {
                state.strays.push(head.into());
                return reply(400, "");
            }
        }
        state.polls += 1;
        state.last_poll = request.into();
        state.script.pop_front().unwrap_or(Answer::Later)
    }
}
