package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	rpc "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const patience = 30 * time.Second

var node = &core.Node{Id: "egress"}

func TestAVersionFollowsTheContentOfItsTypeAlone(t *testing.T) {
	versions := func(resources ...json.RawMessage) map[string]string {
		_, versions, err := BuildSnapshot(resources)
		check(t, err)
		return versions
	}
	first := versions(cluster("a"), cluster("b"), secret("s"))
	reordered := versions(secret("s"), cluster("b"), cluster("a"))
	changed := versions(cluster("a"), secret("s"))

	if first["cds"] != reordered["cds"] || first["cds"] == changed["cds"] || first["sds"] != changed["sds"] {
		t.Errorf("first %v, reordered %v, changed %v", first, reordered, changed)
	}
}

func TestAMistakeInTheResourcesIsNamed(t *testing.T) {
	for want, resources := range map[string][]json.RawMessage{
		`"a" repeats`: {cluster("a"), cluster("a")},
		"not served":  {json.RawMessage(`{"@type": "type.googleapis.com/envoy.config.core.v3.Node"}`)},
		"nonsense":    {json.RawMessage(fmt.Sprintf(`{"@type": %q, "nonsense": 1}`, resource.ClusterType))},
	} {
		if _, _, err := BuildSnapshot(resources); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOnlyLoopbackIsServed(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		if server, err := Serve(Options{Listen: address}, NewJournal(io.Discard)); err == nil {
			server.Stop()
			t.Errorf("%s was accepted", address)
		}
	}
}

func TestAStateOfTheWorldNackIsRecordedWithTheVersionItRejects(t *testing.T) {
	plane := start(t, "")
	versions := plane.set(cluster("b"), cluster("a"))
	stream, err := plane.client.StreamAggregatedResources(plane.context)
	check(t, err)
	check(t, stream.Send(&discovery.DiscoveryRequest{Node: node, TypeUrl: resource.ClusterType}))
	response, err := stream.Recv()
	check(t, err)
	check(t, stream.Send(&discovery.DiscoveryRequest{
		TypeUrl: resource.ClusterType, ResponseNonce: response.Nonce, ErrorDetail: &rpc.Status{Message: "a is bad"},
	}))

	if sent := plane.next("response"); !slices.Equal(sent.Resources, []string{"a", "b"}) {
		t.Errorf("response: %+v", sent)
	}
	if nack := plane.next("nack"); nack.Node != node.Id || len(nack.Resources) != 2 || nack.Version != versions["cds"] || nack.Error != "a is bad" {
		t.Errorf("nack: %+v", nack)
	}
}

func TestADeltaAckIsRecordedWithTheWholeSubscription(t *testing.T) {
	plane := start(t, "")
	versions := plane.set(secret("a"), secret("b"))
	stream, err := plane.client.DeltaAggregatedResources(plane.context)
	check(t, err)
	check(t, stream.Send(&discovery.DeltaDiscoveryRequest{
		Node: node, TypeUrl: resource.SecretType, ResourceNamesSubscribe: []string{"a", "b"},
	}))
	response, err := stream.Recv()
	check(t, err)
	check(t, stream.Send(&discovery.DeltaDiscoveryRequest{TypeUrl: resource.SecretType, ResponseNonce: response.Nonce}))

	ack := plane.next("ack")
	if ack.Node != node.Id || !ack.Delta || ack.Version != versions["sds"] || !slices.Equal(ack.Subscribed, []string{"a", "b"}) {
		t.Errorf("ack: %+v", ack)
	}
	plane.set(secret("a"))
	if sent := plane.next("response"); len(sent.Resources) != 0 || !slices.Equal(sent.Removed, []string{"b"}) {
		t.Errorf("response: %+v", sent)
	}
}

func TestOnlyTheExactTokenIsAdmitted(t *testing.T) {
	plane := start(t, "sesame")
	plane.set(cluster("a"))
	for token, want := range map[string]codes.Code{
		"sesame": codes.OK, "Bearer sesame": codes.Unauthenticated, "": codes.Unauthenticated,
	} {
		stream, err := plane.client.StreamAggregatedResources(metadata.AppendToOutgoingContext(plane.context, "authorization", token))
		check(t, err)
		// A refusal may end the stream first; Recv gives the status either way.
		_ = stream.Send(&discovery.DiscoveryRequest{Node: node, TypeUrl: resource.ClusterType})
		if _, err := stream.Recv(); status.Code(err) != want {
			t.Errorf("%q: got %v, want %v", token, err, want)
		}
	}
}

// plane drives run over pipes, as the Rust suite drives the command.
type plane struct {
	t        *testing.T
	context  context.Context
	commands *json.Encoder
	events   chan Event
	client   discovery.AggregatedDiscoveryServiceClient
}

func start(t *testing.T, token string) *plane {
	deadline, cancel := context.WithTimeout(context.Background(), patience)
	input, commands := io.Pipe()
	events, output := io.Pipe()
	p := &plane{t: t, context: deadline, commands: json.NewEncoder(commands), events: make(chan Event, 100)}
	go func() {
		decoder := json.NewDecoder(events)
		for event := (Event{}); decoder.Decode(&event) == nil; event = (Event{}) {
			p.events <- event
		}
	}()
	result := make(chan error)
	go func() { result <- run(Options{Listen: "127.0.0.1:0", Token: token}, input, output) }()

	connection, err := grpc.NewClient(p.next("listening").Address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	p.client = discovery.NewAggregatedDiscoveryServiceClient(connection)
	t.Cleanup(func() {
		cancel()
		connection.Close()
		commands.Close()
		check(t, <-result)
		output.Close()
	})
	return p
}

func (p *plane) set(resources ...json.RawMessage) map[string]string {
	check(p.t, p.commands.Encode(command{Node: node.Id, Resources: resources}))
	return p.next("snapshot").Versions
}

func (p *plane) next(kind string) Event {
	for {
		select {
		case event := <-p.events:
			if event.Kind == kind {
				return event
			}
		case <-p.context.Done():
			p.t.Fatalf("no %s event", kind)
		}
	}
}

func cluster(name string) json.RawMessage {
	return json.RawMessage(fmt.Sprintf(`{"@type": %q, "name": %q}`, resource.ClusterType, name))
}

func secret(name string) json.RawMessage {
	return json.RawMessage(fmt.Sprintf(`{"@type": %q, "name": %q}`, resource.SecretType, name))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
