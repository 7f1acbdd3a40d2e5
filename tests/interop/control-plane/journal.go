// The record of what the server saw and sent, in the same terms for both protocol variants.

package main

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	xds "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/genproto/googleapis/rpc/status"
)

// Event is one line of the journal.
type Event struct {
	// Kind is listening, snapshot, refused, response, ack, nack, or request: one that answers nothing.
	Kind  string `json:"kind"`
	Node  string `json:"node,omitempty"`
	Delta bool   `json:"delta,omitempty"`
	// Type is cds, eds, lds, rds or sds.
	Type string `json:"type,omitempty"`
	// Version, Resources and Removed describe a response, also in the ack or nack that answers it.
	Version   string   `json:"version,omitempty"`
	Resources []string `json:"resources,omitempty"`
	Removed   []string `json:"removed,omitempty"`
	// Subscribed has all the names that the client now asks for.
	Subscribed []string `json:"subscribed,omitempty"`
	// Resumes is set if the client says that it holds a version of this type.
	Resumes  bool              `json:"resumes,omitempty"`
	Error    string            `json:"error,omitempty"`
	Address  string            `json:"address,omitempty"`
	Versions map[string]string `json:"versions,omitempty"`
}

// Journal writes events as lines of JSON. It is safe for concurrent use.
type Journal struct {
	mutex   sync.Mutex
	output  *json.Encoder
	streams map[streamKey]*stream
}

// Each variant numbers its streams from one.
type streamKey struct {
	id    int64
	delta bool
}

// A stream is used only by the goroutine that serves it.
type stream struct {
	// node arrives in the first request only.
	node string
	// unanswered holds responses by nonce.
	unanswered map[string]Event
	// subscribed holds the names of each type, on a delta stream.
	subscribed map[string]map[string]bool
}

// NewJournal returns a journal that writes to output.
func NewJournal(output io.Writer) *Journal {
	return &Journal{output: json.NewEncoder(output), streams: map[streamKey]*stream{}}
}

// Record writes one event. If that fails the reader is gone, and the end of input stops the command.
func (j *Journal) Record(event Event) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	_ = j.output.Encode(event)
}

// Callbacks feed the journal from a server, and hold back the response that follows a NACK.
func (j *Journal) Callbacks(nackBackoff time.Duration) xds.Callbacks {
	backOff := func(rejection *status.Status) {
		if rejection != nil {
			time.Sleep(nackBackoff)
		}
	}
	return xds.CallbackFuncs{
		StreamRequestFunc: func(id int64, request *discovery.DiscoveryRequest) error {
			event := Event{Subscribed: slices.Sorted(slices.Values(request.ResourceNames)), Resumes: request.VersionInfo != ""}
			j.recordRequest(streamKey{id, false}, request, event)
			return nil
		},
		StreamDeltaRequestFunc: func(id int64, request *discovery.DeltaDiscoveryRequest) error {
			key := streamKey{id, true}
			event := Event{Subscribed: j.stream(key).resubscribe(request), Resumes: len(request.InitialResourceVersions) > 0}
			j.recordRequest(key, request, event)
			return nil
		},
		StreamResponseFunc: func(_ context.Context, id int64, request *discovery.DiscoveryRequest, response *discovery.DiscoveryResponse) {
			backOff(request.GetErrorDetail())
			event := Event{Version: response.VersionInfo}
			for _, packed := range response.Resources {
				if message, err := packed.UnmarshalNew(); err == nil {
					event.Resources = append(event.Resources, cache.GetResourceName(message))
				}
			}
			j.recordResponse(streamKey{id, false}, response, event)
		},
		StreamDeltaResponseFunc: func(id int64, request *discovery.DeltaDiscoveryRequest, response *discovery.DeltaDiscoveryResponse) {
			backOff(request.GetErrorDetail())
			event := Event{Version: response.SystemVersionInfo, Removed: response.RemovedResources}
			for _, resource := range response.Resources {
				event.Resources = append(event.Resources, resource.Name)
			}
			j.recordResponse(streamKey{id, true}, response, event)
		},
		StreamClosedFunc:      func(id int64, _ *core.Node) { j.forget(streamKey{id, false}) },
		DeltaStreamClosedFunc: func(id int64, _ *core.Node) { j.forget(streamKey{id, true}) },
	}
}

type anyRequest interface {
	GetNode() *core.Node
	GetTypeUrl() string
	GetResponseNonce() string
	GetErrorDetail() *status.Status
}

func (j *Journal) recordRequest(key streamKey, request anyRequest, event Event) {
	stream := j.stream(key)
	if node := request.GetNode(); node != nil {
		stream.node = node.Id
	}
	response, answers := stream.unanswered[request.GetResponseNonce()]
	delete(stream.unanswered, request.GetResponseNonce())
	switch rejection := request.GetErrorDetail(); {
	case rejection != nil:
		event.Kind, event.Error = "nack", rejection.Message
	case answers:
		event.Kind = "ack"
	default:
		event.Kind = "request"
	}
	event.Node, event.Delta, event.Type = stream.node, key.delta, typeNames[request.GetTypeUrl()]
	event.Version, event.Resources, event.Removed = response.Version, response.Resources, response.Removed
	j.Record(event)
}

type anyResponse interface {
	GetTypeUrl() string
	GetNonce() string
}

func (j *Journal) recordResponse(key streamKey, response anyResponse, event Event) {
	stream := j.stream(key)
	slices.Sort(event.Resources)
	stream.unanswered[response.GetNonce()] = event
	event.Kind, event.Node, event.Delta, event.Type = "response", stream.node, key.delta, typeNames[response.GetTypeUrl()]
	j.Record(event)
}

func (j *Journal) stream(key streamKey) *stream {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if j.streams[key] == nil {
		j.streams[key] = &stream{unanswered: map[string]Event{}, subscribed: map[string]map[string]bool{}}
	}
	return j.streams[key]
}

func (j *Journal) forget(key streamKey) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	delete(j.streams, key)
}

// resubscribe applies a delta request and returns the whole subscription of its type.
func (s *stream) resubscribe(request *discovery.DeltaDiscoveryRequest) []string {
	names := s.subscribed[request.TypeUrl]
	if names == nil {
		names = map[string]bool{}
		s.subscribed[request.TypeUrl] = names
	}
	for _, name := range request.ResourceNamesSubscribe {
		names[name] = true
	}
	for _, name := range request.ResourceNamesUnsubscribe {
		delete(names, name)
	}
	return slices.Sorted(maps.Keys(names))
}
