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
    private DebeziumEngine<ChangeEvent<SourceRecord, SourceRecord>> engine;
    private Thread thread;

    private static Properties settings() {
        Properties settings = new Properties();
        settings.put("name", "bench");
        settings.put("topic.prefix", "bench");
        settings.put("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
        settings.put("database.hostname", System.getenv("PGHOST"));
        settings.put("database.port", System.getenv("PGPORT"));
        settings.put("database.dbname", System.getenv("PGDATABASE"));
        settings.put("database.user", System.getenv("PGUSER"));
        settings.put("database.password", System.getenv("PGPASSWORD"));
        settings.put("plugin.name", "pgoutput");
        settings.put("table.include.list", "public.outbox");
        settings.put("publication.autocreate.mode", "filtered");
        settings.put("snapshot.mode", "no_data");
        settings.put("slot.drop.on.stop", "true");
        settings.put("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
        settings.put("poll.interval.ms", "2");
        settings.put("record.processing.threads", "1");
        return settings;
    }

    @Override
    void open(List<String> topics) throws PulsarClientException {
        producer = producerFor(topics.get(0)).create();
        engine = DebeziumEngine.create(Connect.class)
                .using(settings())
                .using((succeeded, message, error) -> {
                    if (!succeeded) {
                        Main.fail(new IllegalStateException(message, error));
                    }
                })
                .notifying(this::forward)
                .build();
        thread = new Thread(engine);
        thread.start();
    }

    @Override
    void close() throws Exception {
        engine.close();
        thread.join();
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
