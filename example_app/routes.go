package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/tiered"
)

const (
	maxBodyBytes = 64 << 10
	maxBatch     = 1000
)

// api is the catalogue over HTTP.
type api struct {
	catalog    *catalog
	logger     *slog.Logger
	failureLog rate.Sometimes
}

// badRequest is an error that the client can mend.
type badRequest struct{ error }

func newRoutes(c *catalog, logger *slog.Logger) *http.ServeMux {
	a := &api{catalog: c, logger: logger, failureLog: rate.Sometimes{Interval: time.Minute}}
	registry := prometheus.NewRegistry()
	registry.MustRegister(c.metrics...)

	mux := http.NewServeMux()
	mux.Handle("GET /products/{id}", a.withID(a.getProduct))
	mux.Handle("PUT /products/{id}", a.withID(a.putProduct))
	mux.Handle("DELETE /products/{id}", a.withID(a.deleteProduct))
	mux.Handle("GET /products/{id}/recommendations", a.withID(a.getRecommendations))
	mux.Handle("GET /bands/{id}", a.withID(a.getBand))
	mux.HandleFunc("GET /products", func(w http.ResponseWriter, r *http.Request) { a.explain(w, r, a.getProducts(w, r)) })
	mux.HandleFunc("GET /ready", a.getReady)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("/admin/", http.StripPrefix("/admin", c.admin))
	mux.Handle("GET /{$}", http.RedirectHandler("/admin/", http.StatusFound))
	return mux
}

func (a *api) withID(handle func(http.ResponseWriter, *http.Request, int64) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id, err := parseID(r.PathValue("id"))
		if err == nil {
			err = handle(w, r, id)
		}
		a.explain(w, r, err)
	}
}

func parseID(text string) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil {
		return 0, badRequest{fmt.Errorf("the id %.40q is not a 64-bit integer", text)}
	}
	return id, nil
}

func (a *api) getProduct(w http.ResponseWriter, r *http.Request, id int64) error {
	result, err := a.catalog.product(r.Context(), id)
	return answer(w, result, err)
}

func (a *api) getRecommendations(w http.ResponseWriter, r *http.Request, id int64) error {
	result, err := a.catalog.recommend(r.Context(), id)
	return answer(w, result, err)
}

func (a *api) getBand(w http.ResponseWriter, r *http.Request, band int64) error {
	if band < 0 || band > maxBand {
		return badRequest{fmt.Errorf("a price band is a whole amount from 0 to %d", int64(maxBand))}
	}
	result, err := a.catalog.band(r.Context(), band)
	return answer(w, result, err)
}

func answer[V any](w http.ResponseWriter, result tiered.Result[V], err error) error {
	w.Header().Set("X-Cache", result.Tier.String())
	if result.Stale {
		w.Header().Set("X-Cache-Stale", "true")
	}
	if err == nil {
		reply(w, http.StatusOK, result.Value)
	}
	return err
}

func (a *api) getProducts(w http.ResponseWriter, r *http.Request) error {
	list := strings.Join(r.URL.Query()["ids"], ",")
	if list == "" || strings.Count(list, ",") >= maxBatch {
		return badRequest{fmt.Errorf("name 1 to %d products, as in /products?ids=1,2,3", maxBatch)}
	}
	var ids []int64
	for text := range strings.SplitSeq(list, ",") {
		id, err := parseID(text)
		if err != nil {
			return err
		}
		ids = append(ids, id)
	}
	found, err := a.catalog.several(r.Context(), ids)
	if err != nil {
		return err
	}
	products := []product{}
	for _, id := range ids {
		if p, ok := found[id]; ok {
			products = append(products, p)
		}
	}
	reply(w, http.StatusOK, products)
	return nil
}

func (a *api) putProduct(w http.ResponseWriter, r *http.Request, id int64) error {
	p, err := readProduct(http.MaxBytesReader(w, r.Body, maxBodyBytes), id)
	if err != nil {
		return badRequest{fmt.Errorf(`%w; send {"name": "Teapot", "price_cents": 1250}`, err)}
	}
	if err = a.catalog.save(r.Context(), p); err == nil {
		reply(w, http.StatusOK, p)
	}
	return err
}

func readProduct(body io.Reader, id int64) (product, error) {
	p := product{ID: id, PriceCents: -1}
	text, err := io.ReadAll(body)
	if err != nil {
		return p, err
	}
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&p); {
	case err != nil:
		return p, fmt.Errorf("the body is no product: %w", err)
	case !json.Valid(text) || !utf8.Valid(text):
		return p, errors.New("the body is not one JSON object in UTF-8")
	case id <= 0:
		return p, errors.New("the id must be positive")
	case p.ID != id:
		return p, errors.New("the body's id differs from the path's")
	case p.Name == "" || strings.ContainsRune(p.Name, 0):
		return p, errors.New("name is missing or has a NUL")
	case p.PriceCents < 0:
		return p, errors.New("price_cents is missing or negative")
	}
	return p, nil
}

func (a *api) deleteProduct(w http.ResponseWriter, r *http.Request, id int64) error {
	err := a.catalog.remove(r.Context(), id)
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (a *api) getReady(w http.ResponseWriter, _ *http.Request) {
	if !a.catalog.ready() {
		shed(w, "warming up")
		return
	}
	reply(w, http.StatusOK, map[string]bool{"ready": true})
}

// explain answers with the error, if there is one.
func (a *api) explain(w http.ResponseWriter, r *http.Request, err error) {
	switch {
	case err == nil:
	case errors.As(err, new(*http.MaxBytesError)):
		refuse(w, http.StatusRequestEntityTooLarge, "the body is larger than 64 KiB")
	case errors.As(err, new(badRequest)):
		refuse(w, http.StatusBadRequest, err.Error())
	case errors.Is(err, tiered.ErrNotFound):
		refuse(w, http.StatusNotFound, "no such product")
	case errors.Is(err, tiered.ErrUnavailable), errors.Is(err, tiered.ErrClosed), r.Context().Err() != nil:
		shed(w, "unavailable for now; try again shortly")
	default:
		a.failureLog.Do(func() { a.logger.Error("The database is failing; this is logged once a minute at most", "error", err) })
		refuse(w, http.StatusInternalServerError, "the database failed")
	}
}

func (b badRequest) Unwrap() error { return b.error }

func shed(w http.ResponseWriter, why string) {
	w.Header().Set("Retry-After", "1")
	refuse(w, http.StatusServiceUnavailable, why)
}

func refuse(w http.ResponseWriter, status int, why string) {
	reply(w, status, map[string]string{"error": why})
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
