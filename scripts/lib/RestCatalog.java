import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletRequestWrapper;
import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpServletResponseWrapper;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.http.UriCompliance;
import org.eclipse.jetty.server.HttpConnectionFactory;
import org.eclipse.jetty.server.Server;

/**
 * Serves Apache Iceberg's own REST catalog on loopback, from the working folder: RestCatalog.java PORT [S3_ENDPOINT].
 *
 * <p>In front of it is what hosted catalogs add: a prefix, logins and vended credentials. Files in the folder switch
 * these at any time; scripts/servers lists them.
 */
public class RestCatalog extends HttpServlet {
    static final ObjectMapper JSON = new ObjectMapper();
    static final String PREFIX = "catalogs/lake";
    static final int LIFE_SECONDS = 2;

    final Map<String, Long> expiries = new ConcurrentHashMap<>(Map.of("catalog-token", Long.MAX_VALUE));
    final Map<String, String> s3 = new HashMap<>();
    final RESTCatalogServlet iceberg;

    RestCatalog(String endpoint) {
        var folder = Path.of("").toAbsolutePath();
        var properties = new HashMap<>(Map.of("uri", "jdbc:sqlite:" + folder + "/catalog.db", "clients", "1"));
        properties.put("jdbc.schema-version", "V1");
        properties.put("warehouse", endpoint == null ? "file://" + folder + "/warehouse" : "s3://lake/warehouse");
        if (endpoint != null) {
            s3.putAll(Map.of("s3.endpoint", endpoint, "s3.path-style-access", "true", "client.region", "us-east-1"));
            properties.putAll(s3);
            properties.putAll(Map.of("s3.access-key-id", "txtrail", "s3.secret-access-key", "s3-secret"));
            properties.put("io-impl", "org.apache.iceberg.aws.s3.S3FileIO");
        }
        var hadoop = new Configuration();
        hadoop.set("fs.file.impl", "org.apache.hadoop.fs.RawLocalFileSystem");
        var catalog = new JdbcCatalog();
        catalog.setConf(hadoop);
        catalog.initialize("txtrail", properties);
        iceberg = new RESTCatalogServlet(new RESTCatalogAdapter(catalog));
    }

    public static void main(String[] arguments) throws Exception {
        var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
        var http = server.getConnectors()[0].getConnectionFactory(HttpConnectionFactory.class);
        // Names may have a slash or a percent sign.
        http.getHttpConfiguration().setUriCompliance(UriCompliance.UNSAFE);
        var context = new ServletContextHandler();
        context.getServletHandler().setDecodeAmbiguousURIs(true);
        context.addServlet(new ServletHolder(new RestCatalog(arguments.length > 1 ? arguments[1] : null)), "/*");
        server.setHandler(context);
        server.start();
        System.out.println("ready");
    }

    static boolean isOn(String name) {
        return Files.exists(Path.of(name));
    }

    @Override
    protected void service(HttpServletRequest request, HttpServletResponse response)
            throws IOException, ServletException {
        var path = request.getRequestURI();
        var token = String.valueOf(request.getHeader("Authorization")).replaceFirst("^Bearer ", "");
        response.setContentType("application/json;charset=utf-8");
        if (path.equals("/v1/oauth/tokens")) {
            grant(request, response);
        } else if (isOn("login") && expiries.getOrDefault(token, 0L) < System.currentTimeMillis()) {
            refuse(response, 401, "the token " + token + " is not valid");
        } else if (path.equals("/v1/config") && !"lake".equals(request.getParameter("warehouse"))) {
            refuse(response, 400, "there is no such warehouse");
        } else if (!path.equals("/v1/config") && !path.startsWith("/v1/" + PREFIX + "/")) {
            response.setStatus(404);
        } else if (path.endsWith("/transactions/commit") && isOn("no-transactions")) {
            refuse(response, 400, "there is no such endpoint");
        } else {
            forward(request, response, path.replace("/v1/" + PREFIX, "/v1"));
        }
        System.out.println(request.getMethod() + " " + path + " " + response.getStatus());
    }

    void grant(HttpServletRequest request, HttpServletResponse response) throws IOException {
        var client = request.getParameter("client_id") + ":" + request.getParameter("client_secret");
        if (!client.equals("txtrail:catalog+secret")) {
            response.setStatus(401);
            JSON.writeValue(response.getWriter(), Map.of("error", "invalid_client", "error_description", client));
            return;
        }
        var token = UUID.randomUUID().toString();
        expiries.put(token, System.currentTimeMillis() + 1000 * LIFE_SECONDS);
        JSON.writeValue(
                response.getWriter(), Map.of("access_token", token, "token_type", "bearer", "expires_in", LIFE_SECONDS));
    }

    static void refuse(HttpServletResponse response, int status, String message) throws IOException {
        response.setStatus(status);
        var error = Map.of("message", message, "type", "RESTException", "code", status);
        JSON.writeValue(response.getWriter(), Map.of("error", error));
    }

    void forward(HttpServletRequest request, HttpServletResponse response, String path)
            throws IOException, ServletException {
        var body = new StringWriter();
        iceberg.service(
                new HttpServletRequestWrapper(request) {
                    @Override
                    public String getRequestURI() {
                        return path;
                    }
                },
                new HttpServletResponseWrapper(response) {
                    @Override
                    public PrintWriter getWriter() {
                        return new PrintWriter(body);
                    }

                    // The servlet sets 500 after it has written an error, and relies on that coming too late.
                    @Override
                    public void setStatus(int status) {
                        if (body.getBuffer().isEmpty()) {
                            super.setStatus(status);
                        }
                    }
                });
        var isCommit = request.getMethod().equals("POST") && path.matches(".*/(tables/[^/]+|transactions/commit)");
        if (isCommit && Files.deleteIfExists(Path.of("lose-answer"))) {
            response.setStatus(504);
        } else if (JSON.readTree(body.toString()) instanceof ObjectNode answer) {
            if (path.equals("/v1/config")) {
                configure(answer);
            } else if (answer.has("metadata") && !isCommit && !s3.isEmpty()) {
                vend(answer);
            }
            response.getOutputStream().write(JSON.writeValueAsBytes(answer));
        }
    }

    static void configure(ObjectNode answer) {
        answer.putObject("overrides").put("prefix", PREFIX);
        for (var endpoints = answer.path("endpoints").elements(); endpoints.hasNext(); ) {
            if (endpoints.next().asText().endsWith("/transactions/commit") && isOn("no-transactions")) {
                endpoints.remove();
            }
        }
    }

    void vend(ObjectNode answer) {
        answer.set("config", JSON.valueToTree(s3));
        if (!isOn("no-vending")) {
            var credential = answer.putArray("storage-credentials").addObject().put("prefix", "s3://lake/");
            var expiry = System.currentTimeMillis() + 1000 * LIFE_SECONDS;
            credential.putObject("config")
                    .put("s3.access-key-id", "txtrail")
                    .put("s3.secret-access-key", isOn("wrong-key") ? "wrong-secret" : "s3-secret")
                    .put("s3.session-token-expires-at-ms", Long.toString(expiry));
        }
    }
}
