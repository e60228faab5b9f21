// Package tracing gives a group's misses and writes OpenTelemetry spans.
//
// A read that misses L1 has a span "tiercache.read", with children for Redis, for
// waiting and for the load. A read that shares another's load is linked to it. An L1 hit has no span,
// and neither has a warm-up outside a trace. The loader's own spans go under the load. A program that does not
// import this package links no OpenTelemetry.
//
// [tiered.Step] lists the spans, whose names start with "tiercache.". So do their attributes: group, cache,
// and the outcome, tier, cause and keys of [tiered.StepResult]. [Config.Keys] adds key and error.
package tracing

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/tiercache/tiercache/tiered"
)

const (
	scope = "github.com/tiercache/tiercache/tracing"
	// maxText is the most bytes of a key or an error that a span gets.
	maxText = 512
)

// Config describes a tracer. The zero Config is ready to use.
type Config struct {
	// Provider makes the spans. The default is [otel.GetTracerProvider].
	Provider trace.TracerProvider
	// Keys adds keys to the spans, and the text of errors, which may quote them, up to 512 bytes of each.
	// By default they have neither.
	Keys bool
}

// New returns a tracer for [tiered.GroupConfig].
func New(cfg Config) tiered.Tracer {
	if cfg.Provider == nil {
		cfg.Provider = otel.GetTracerProvider()
	}
	return &tracer{cfg.Provider.Tracer(scope), cfg.Keys}
}

type tracer struct {
	spans trace.Tracer
	keys  bool
}

func (t *tracer) Start(ctx context.Context, step tiered.Step) (context.Context, tiered.Span) {
	// An inner step without a parent span, as in a warm-up or an audit, gets no span. Each would be a trace of its own.
	if step.Inner && !trace.SpanContextFromContext(ctx).IsValid() {
		return ctx, nil
	}
	kind := trace.SpanKindInternal
	if strings.HasPrefix(step.Name, "redis.") {
		kind = trace.SpanKindClient
	}
	attributes := []attribute.KeyValue{attribute.String("tiercache.group", step.Group)}
	if step.Cache != "" {
		attributes = append(attributes, attribute.String("tiercache.cache", step.Cache))
	}
	ctx, started := t.spans.Start(ctx, "tiercache."+step.Name, trace.WithSpanKind(kind), trace.WithAttributes(attributes...))
	return ctx, span{started, t.keys}
}

type span struct {
	trace.Span
	keys bool
}

func (s span) Link(ctx context.Context) { s.AddLink(trace.LinkFromContext(ctx)) }

func (s span) End(result tiered.StepResult) {
	if s.IsRecording() {
		s.SetAttributes(s.attributesOf(result)...)
		if result.Outcome == "error" {
			s.SetStatus(codes.Error, result.Cause)
		}
	}
	s.Span.End()
}

func (s span) attributesOf(result tiered.StepResult) []attribute.KeyValue {
	attributes := []attribute.KeyValue{attribute.String("tiercache.outcome", result.Outcome)}
	if result.Tier != 0 {
		attributes = append(attributes, attribute.Stringer("tiercache.tier", result.Tier))
	}
	if result.Cause != "" {
		attributes = append(attributes, attribute.String("tiercache.cause", result.Cause))
	}
	if result.Keys > 0 {
		attributes = append(attributes, attribute.Int("tiercache.keys", result.Keys))
	}
	if s.keys && result.Key != "" {
		attributes = append(attributes, attribute.String("tiercache.key", validText(result.Key)))
	}
	if s.keys && result.Err != nil {
		attributes = append(attributes, attribute.String("tiercache.error", validText(result.Err.Error())))
	}
	return attributes
}

// validText shortens text and makes it valid UTF-8. An exporter can fail a whole batch of spans over one invalid
// string, such as a binary key.
func validText(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxText)], "\uFFFD")
}
