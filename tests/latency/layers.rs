//! Operations from `tracing` spans and from tower requests.

use std::convert::Infallible;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::http::Request;
use stack_recorder::{LabelLayer, OperationLayer};
use tower_layer::Layer;
use tower_service::Service;
use tracing_subscriber::layer::SubscriberExt;

use crate::support::isolated;
use crate::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

#[test]
fn a_chosen_span_is_an_operation_until_it_closes_with_its_children_on_any_thread() {
    isolated(|| {
        let layer = LabelLayer::new().operation("request").field("span_id");
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))
            .unwrap();
        let recorder = builder().start().unwrap();
        let took = timed(|| {
            let request =
                tracing::info_span!("request", trace_id = tracing::field::Empty, span_id = "00f0");
            request.in_scope(|| ROWS.record([1]));
            request.record("trace_id", TRACE);
            ROWS.record([10]);
            let child = tracing::info_span!(parent: &request, "query");
            std::thread::spawn(move || child.in_scope(|| ROWS.record([100]))).join().unwrap();
            std::thread::sleep(ms(20));
        });
        tracing::info_span!("other").in_scope(|| ROWS.record([1000]));
        let profile = recorder.stop().unwrap();
        assert_eq!(total_with(&profile, "operations", "outcome", None), 1);
        let inside = profile.filter(|sample| text(&sample, "operation") == Some("request"));
        assert_eq!(total_with(&inside, "rows", "span_id", Some("00f0")), 101);
        samples(&inside, "rows")
            .iter()
            .for_each(|(it, _)| assert_bucket(it, "latency", ms(20), took));
        assert_eq!(text(&samples(&profile, "slowest")[0].0, "id"), Some(TRACE));
    });
}

#[derive(Clone)]
struct Plain;

impl Service<Request<Body>> for Plain {
    type Response = ();
    type Error = Infallible;
    type Future = std::future::Ready<Result<(), Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<Body>) -> Self::Future {
        ROWS.record([50]);
        std::future::ready(Ok(()))
    }
}

#[test]
fn a_request_is_named_by_its_route_and_never_by_what_a_client_chose() {
    isolated(|| {
        let (runtime, recorder) = (runtime(), builder().start().unwrap());
        let users = axum::routing::get(async || ROWS.record([1]));
        let mut app = axum::Router::new()
            .route("/users/{id}", users)
            .layer(OperationLayer::new().trace_ids(true));
        let parent = format!("00-{TRACE}-00f067aa0ba902b7-01");
        let request = |method: &str, path: &str, (name, value): (&str, &str)| {
            Request::builder()
                .method(method)
                .uri(path)
                .header(name, value)
                .body(Body::empty())
                .unwrap()
        };
        for request in [
            request("GET", "/users/1", ("traceparent", &parent)),
            request("GET", "/users/2", ("traceparent", "00-<script>-1-01")),
            request("BREW", "/no/such/page", ("x-request-id", "A-17")),
        ] {
            runtime.block_on(app.call(request)).unwrap();
        }
        let grpc =
            request("POST", "/shop.Orders/Create", ("content-type", "application/grpc+proto"));
        runtime.block_on(OperationLayer::new().layer(Plain).call(grpc)).unwrap();

        let profile = recorder.stop().unwrap();
        let names = ["GET /users/{id}", "OTHER", "/shop.Orders/Create"];
        assert_eq!(
            names.map(|name| total_with(&profile, "operations", "operation", Some(name))),
            [2, 1, 1]
        );
        let traced = profile.filter(|sample| text(&sample, "trace_id") == Some(TRACE));
        assert_eq!(total_with(&traced, "rows", "span_id", Some("00f067aa0ba902b7")), 1);
        assert_eq!(total_with(&profile, "rows", "trace_id", None), 51);
        assert_eq!(total_with(&profile, "rows", "operation", Some(names[2])), 50);
        assert!(
            [TRACE, "A-17"].iter().all(|id| total_with(&profile, "slowest", "id", Some(id)) > 0)
        );
    });
}
