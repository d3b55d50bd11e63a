//! The queries that people give KEDA's own Prometheus trigger. Only these forms can be simulated, since there is no
//! Prometheus here to run another.

use std::time::Duration;

use promql_parser::parser::{AggregateExpr, Expr, VectorSelector, token};

use crate::status::promql;

pub const FORMS: &str = "avg or sum of DCGM_FI_DEV_GPU_UTIL, or the sum of vllm:num_requests_running, \
    vllm:num_requests_waiting or both, with or without avg_over_time; or the sum of the rate of \
    vllm:request_success_total";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Query {
    pub utilization: bool,
    pub running: bool,
    pub waiting: bool,
    /// The rate of finished requests, over the window.
    pub finished: bool,
    /// `avg`, and not `sum`.
    pub per_pod: bool,
    /// Of `avg_over_time` or `rate`, or zero.
    pub window: Duration,
    /// `sum(avg_over_time(…))`, in which a pod that came or went counts for the whole window.
    pub window_first: bool,
}

impl Query {
    /// Label matchers are taken to pick the workload's own pods.
    pub fn parse(text: &str) -> Option<Self> {
        let expr = promql::parse(text).ok()?;
        let (total, outer_window) = match argument_of("avg_over_time", &expr) {
            Some(Expr::Subquery(subquery)) if subquery.offset.is_none() => (&*subquery.expr, Some(subquery.range)),
            _ => (&expr, None),
        };
        let mut query = Self::default();
        let mut manner = None;
        for term in addends(total) {
            let Expr::Aggregate(AggregateExpr { op, expr: inner, modifier: None, .. }) = term else { return None };
            let (selectors, inner_window) = selectors_with_window(inner)?;
            let own = ([token::T_SUM, token::T_AVG].into_iter().find(|known| *known == op.id())?, inner_window);
            if *manner.get_or_insert(own) != own {
                return None;
            }
            selectors.into_iter().try_for_each(|selector| query.add(selector, argument_of("rate", inner).is_some()))?;
        }
        let (operator, inner_window) = manner?;
        (query.per_pod, query.window_first) = (operator == token::T_AVG, inner_window.is_some());
        query.window = inner_window.or(outer_window).unwrap_or_default();
        let has_one_window = inner_window.and(outer_window).is_none();
        let quantities = [query.utilization, query.running || query.waiting, query.finished];
        (has_one_window && quantities.into_iter().filter(|is_used| *is_used).count() == 1).then_some(query)
    }

    fn add(&mut self, selector: &VectorSelector, is_rate: bool) -> Option<()> {
        let flag = match promql::name_of(selector) {
            "vllm:request_success_total" if is_rate => &mut self.finished,
            _ if is_rate => return None,
            "DCGM_FI_DEV_GPU_UTIL" => &mut self.utilization,
            "vllm:num_requests_running" => &mut self.running,
            "vllm:num_requests_waiting" => &mut self.waiting,
            _ => return None,
        };
        (!std::mem::replace(flag, true) && selector.offset.is_none()).then_some(())
    }
}

fn selectors_with_window(expr: &Expr) -> Option<(Vec<&VectorSelector>, Option<Duration>)> {
    if let Some(Expr::MatrixSelector(matrix)) = argument_of("avg_over_time", expr).or(argument_of("rate", expr)) {
        return Some((vec![&matrix.vs], Some(matrix.range)));
    }
    let selectors = addends(expr).into_iter().map(|addend| match addend {
        Expr::VectorSelector(selector) => Some(selector),
        _ => None,
    });
    Some((selectors.collect::<Option<_>>()?, None))
}

fn argument_of<'a>(function: &str, expr: &'a Expr) -> Option<&'a Expr> {
    let Expr::Call(call) = expr else { return None };
    call.args.args.first().map(|argument| &**argument).filter(|_| call.func.name == function)
}

fn addends(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::Paren(paren) => addends(&paren.expr),
        Expr::Binary(binary) if binary.op.id() == token::T_ADD => [addends(&binary.lhs), addends(&binary.rhs)].concat(),
        other => vec![other],
    }
}
