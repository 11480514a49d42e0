//! An axum server and its clients, as tasks of one tokio thread that talk over in-memory pipes.
//! Requests and answers are JSON, and the orders belong to a task of their own.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::Pass;

const CLIENTS: u64 = 8;
const ORDERS_EACH: u64 = 8;

type Orders = BTreeMap<u64, Value>;
type Job = Box<dyn FnOnce(&mut Orders) + Send>;

#[derive(Clone)]
struct Store(mpsc::Sender<Job>);

impl Store {
    async fn ask<T: Send + 'static>(
        self,
        job: impl FnOnce(&mut Orders) -> T + Send + 'static,
    ) -> T {
        let (reply, answer) = oneshot::channel();
        self.0.send(Box::new(|orders| _ = reply.send(job(orders)))).await.unwrap();
        tokio::time::timeout(Duration::from_secs(600), answer).await.unwrap().unwrap()
    }
}

fn answer(found: Option<Value>) -> Response {
    let status = if found.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let body = found.unwrap_or_else(|| json!({"error": "no such order"}));
    (status, [("content-type", "application/json")], body.to_string()).into_response()
}

async fn create(State(store): State<Store>, Path(id): Path<u64>, body: Bytes) -> Response {
    let mut order: Value = serde_json::from_slice(&body).unwrap();
    let items = order["items"].as_array().unwrap().clone();
    let price = async move { items.iter().filter_map(|item| item["cents"].as_u64()).sum::<u64>() };
    order["total"] = tokio::spawn(price).await.unwrap().into();
    answer(Some(store.ask(move |orders| orders.entry(id).or_insert(order).clone()).await))
}

async fn read(State(store): State<Store>, Path(id): Path<u64>) -> Response {
    answer(store.ask(move |orders| orders.get(&id).cloned()).await)
}

async fn remove(State(store): State<Store>, Path(id): Path<u64>) -> Response {
    answer(store.ask(move |orders| orders.remove(&id)).await)
}

async fn search(State(store): State<Store>, body: Bytes) -> Response {
    let query: Value = serde_json::from_slice(&body).unwrap();
    let find = move |orders: &mut Orders| {
        let found = orders.iter().filter(|(_, order)| order["customer"]["name"] == query["name"]);
        found.map(|(id, order)| json!({"id": id, "total": order["total"]})).collect()
    };
    answer(Some(store.ask(find).await))
}

async fn tag(request: Request, next: Next) -> Response {
    let tag = format!("{} {}", request.method(), request.uri());
    let mut response = next.run(request).await;
    response.headers_mut().insert("x-request", tag.parse().unwrap());
    response
}

struct Pipes(mpsc::UnboundedReceiver<DuplexStream>);

impl axum::serve::Listener for Pipes {
    type Io = DuplexStream;
    type Addr = ();

    async fn accept(&mut self) -> (DuplexStream, ()) {
        (self.0.recv().await.expect("the runtime ends before the sender"), ())
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}

struct Client(BufReader<DuplexStream>);

impl Client {
    async fn call(&mut self, method: &str, path: &str, body: Option<Value>) -> Value {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let headers = format!("host: shop\r\naccept: */*\r\ncontent-length: {}", body.len());
        let request = format!("{method} /v1/{path} HTTP/1.1\r\n{headers}\r\n\r\n{body}");
        self.0.write_all(request.as_bytes()).await.unwrap();
        let (mut line, mut body) = (String::new(), Vec::new());
        while line != "\r\n" {
            line.clear();
            assert_ne!(self.0.read_line(&mut line).await.unwrap(), 0);
            if let Some(length) = line.strip_prefix("content-length: ") {
                body.resize(length.trim().parse().unwrap(), 0);
            }
        }
        self.0.read_exact(&mut body).await.unwrap();
        serde_json::from_slice(&body).unwrap()
    }

    async fn shop(mut self, number: u64) {
        let name = format!("customer {number}");
        for id in (0..ORDERS_EACH).map(|order| number * ORDERS_EACH + order) {
            let item = |n| json!({"name": format!("teapot {n}"), "cents": 1250, "tags": ["gift"]});
            let items: Vec<Value> = (0..=id % 5).map(item).collect();
            let customer = json!({"name": name, "address": {"city": "Leeds", "lines": ["1", "2"]}});
            let (path, total) = (format!("orders/{id}"), 1250 * items.len());
            let order = json!({"customer": customer, "items": items});
            assert_eq!(self.call("PUT", &path, Some(order)).await["total"], total);
            assert_eq!(self.call("GET", &path, None).await["total"], total);
            assert_eq!(self.call("POST", "search", Some(json!({"name": name}))).await[0]["id"], id);
            assert_eq!(self.call("DELETE", &path, None).await["total"], total);
            assert!(self.call("GET", &path, None).await["error"].is_string());
        }
    }
}

pub fn prepare() -> Pass {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let ((store, mut jobs), (connect, pipes)) =
        (mpsc::channel::<Job>(4), mpsc::unbounded_channel());
    runtime.spawn(async move {
        let mut orders = Orders::new();
        while let Some(job) = jobs.recv().await {
            job(&mut orders);
        }
    });
    let api = Router::new()
        .route("/orders/{id}", get(read).put(create).delete(remove))
        .route("/search", post(search));
    let app = Router::new().nest("/v1", api).layer(middleware::from_fn(tag));
    runtime.spawn(axum::serve(Pipes(pipes), app.with_state(Store(store))).into_future());
    Box::new(move || {
        runtime.block_on(async {
            let mut clients = JoinSet::new();
            for number in 0..CLIENTS {
                let (ours, theirs) = tokio::io::duplex(16 << 10);
                connect.send(theirs).unwrap();
                clients.spawn(Client(BufReader::new(ours)).shop(number));
            }
            clients.join_all().await;
        });
    })
}
