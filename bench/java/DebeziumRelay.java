import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClientException;

/**
 * Debezium's engine, which decodes the outbox table's inserts for a batching producer. Its slot
 * lasts for one round, so it never reads the WAL of another contender.
 */
final class DebeziumRelay extends Role {
    private Producer<byte[]> producer;
    private Engine engine;

    @Override
    void open(List<String> topics) throws PulsarClientException {
        producer = producerFor(topics.get(0)).create();
        Properties settings = Engine.settings("bench", "public.outbox");
        settings.put("snapshot.mode", "no_data");
        settings.put("record.processing.threads", "1");
        engine = new Engine(DebeziumEngine.create(Connect.class), settings, this::forward);
    }

    @Override
    void close() throws Exception {
        engine.stop();
    }

    private void forward(
            List<ChangeEvent<SourceRecord, SourceRecord>> changes,
            DebeziumEngine.RecordCommitter<ChangeEvent<SourceRecord, SourceRecord>> committer)
            throws InterruptedException {
        for (var change : changes) {
            Struct inserted = ((Struct) change.value().value()).getStruct("after");
            byte[] payload = inserted.getString("body").getBytes(StandardCharsets.UTF_8);
            producer.newMessage().key(inserted.getString("key")).value(payload).sendAsync();
        }
        producer.flushAsync().join();
        for (var change : changes) {
            committer.markProcessed(change);
        }
        committer.markBatchFinished();
    }
}
