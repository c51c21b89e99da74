"""A real indexer process, with its RPCs as methods."""

import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from guiderail.service.access import ClientAccess
from guiderail.service.channels import open_channel
from guiderail.service.masks import batch_from_proto, in_pieces
from guiderail.service.messages import constraint_to_proto
from guiderail.store.records import decode_words
from guiderail.v1 import indexer_pb2 as pb
from guiderail.v1.indexer_pb2_grpc import IndexerServiceStub
from harness.services import Service, wait_until

SERVING = health_pb2.HealthCheckResponse.SERVING


def health_of(channel, metadata=()):
    request = health_pb2.HealthCheckRequest()
    return health_pb2_grpc.HealthStub(channel).Check(request, timeout=10, metadata=metadata).status


class Indexer(Service):
    """An indexer that is serving. It has one worker, and fills only if `fills` or its flags say so."""

    def __init__(self, folder, *flags, access=None, env=None, fills=False):
        self.data_dir, self.access = folder / "data", access or ClientAccess()
        quiet = ["--fill-niceness=0", "--compile-workers=1"] + ([] if fills else ["--fill-states=0"])
        super().__init__("indexer", [f"--data-dir={self.data_dir}", *quiet, *flags], env)

    def start(self):
        super().start()
        self.wait_until_serving()
        self.channel = open_channel(self.address, self.access)
        self.stub = IndexerServiceStub(self.channel)

    def workers(self, kind="compile"):
        children = psutil.Process(self.process.pid).children()
        running = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
        return [child for child in running if f"indexer_service.{kind}_worker" in child.cmdline()]

    def call(self, method, request, **options):
        return getattr(self.stub, method)(
            request, **{"timeout": 120, "metadata": self.access.metadata} | options
        )

    def register(self, vocabulary):
        pieces = (pb.RegisterVocabularyRequest(data=piece) for piece in in_pieces([vocabulary.to_bytes()]))
        return self.call("RegisterVocabulary", pieces).vocabulary_fingerprint

    def compile(self, constraint, vocabulary, **options):
        request = pb.CompileRequest(
            vocabulary_fingerprint=vocabulary.fingerprint, constraint=constraint_to_proto(constraint)
        )
        return self.call("Compile", request, **options)

    def masks(self, reply, keys, vocabulary):
        """Each key's mask, as bytes."""
        found = {}
        while wanted := [key for key in keys if key not in found]:
            batch = self.call("GetMasks", pb.GetMasksRequest(index=reply.index, state_keys=wanted)).batch
            for state in batch_from_proto(batch):
                found[state.key] = decode_words(state.encoded, len(vocabulary)).tobytes()
        return found

    def describe(self):
        return self.call("Describe", pb.DescribeRequest())

    def listing(self):
        return list(self.call("ListIndexes", pb.ListIndexesRequest()))

    def wait_for_fills(self):
        wait_until(lambda: not self.describe().fills_pending)
