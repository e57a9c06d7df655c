import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.pulsar.client.api.Producer;

/**
 * Debezium's engine, which sends whole tables as JSON: their rows, and then their changes. As with
 * Debezium Server, a message's key is the event's, and a tombstone has a null value.
 */
final class TableCapture extends Role {
    private final Map<String, Producer<byte[]>> producers = new HashMap<>();
    private String prefix;
    private Engine engine;

    /** The events of a table go to the topic "prefix-table". */
    @Override
    void open(List<String> topics) {
        prefix = topics.get(0);
    }

    @Override
    void close() throws Exception {
        engine.stop();
        producers.clear();
    }

    /** "start" takes the engine's name, its tables, and any further settings as name=value. */
    @Override
    long perform(String request, List<String> arguments) throws Exception {
        if (!request.equals("start")) {
            return super.perform(request, arguments);
        }
        Properties settings = Engine.settings(arguments.get(0), arguments.get(1));
        for (String setting : arguments.subList(2, arguments.size())) {
            String[] parts = setting.split("=", 2);
            settings.put(parts[0], parts[1]);
        }
        engine = new Engine(DebeziumEngine.create(Json.class), settings, this::forward);
        return 0;
    }

    private Producer<byte[]> producerOf(String destination) {
        String table = destination.substring(destination.lastIndexOf('.') + 1);
        return producerFor(prefix + "-" + table).createAsync().join();
    }

    private void forward(
            List<ChangeEvent<String, String>> changes,
            DebeziumEngine.RecordCommitter<ChangeEvent<String, String>> committer)
            throws InterruptedException {
        for (var change : changes) {
            var producer = producers.computeIfAbsent(change.destination(), this::producerOf);
            var message = producer.newMessage();
            if (change.key() != null) {
                message.key(change.key());
            }
            String value = change.value();
            message.value(value == null ? null : value.getBytes(StandardCharsets.UTF_8));
            message.sendAsync();
        }
        for (var producer : producers.values()) {
            producer.flushAsync().join();
        }
        for (var change : changes) {
            committer.markProcessed(change);
        }
        committer.markBatchFinished();
    }
}
