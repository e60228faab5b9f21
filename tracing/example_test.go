package tracing_test

import (
	"context"
	"fmt"
	"log"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/tracing"
)

func Example() {
	recorder := tracetest.NewSpanRecorder()
	provider := sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder))

	group, err := tiered.NewGroup(tiered.GroupConfig{Tracer: tracing.New(tracing.Config{Provider: provider})})
	if err != nil {
		log.Fatal(err)
	}
	names, err := tiered.New(group, tiered.Config[string, string]{
		Name: "names", TTL: time.Minute,
		Load: func(context.Context, string) (string, error) { return "Ann", nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer group.Close()

	for range 2 { // the second read is a hit, and has no span
		_, _ = names.Get(context.Background(), "42")
	}
	for _, span := range recorder.Started() {
		fmt.Println(span.Name())
	}
	// Output:
	// tiercache.read
	// tiercache.load
}
