//! No request gets a file from outside its root.

use std::os::unix::fs::symlink;

use super::{compare_gets, create_files, start_both};
use crate::harness::{DEFAULT_CONF, Sandbox, TestConf};

#[test]
fn no_path_variable_or_capture_leads_out_of_the_root() {
    let sandbox = Sandbox::new();
    create_files(
        &sandbox,
        &["secret", "www-private/secret", "www/public", "www/root/public", "www/sub/public"],
    );
    let server = r"location /root/ { root www; }
        location /trap { alias www/; }
        location /sibling { alias www; }
        location /trytrap { alias www/; try_files $uri =404; }
        location ~ ^/capture(.*)$ { alias www/$1; }
        location ~ ^/joined/(.*)-(.*)$ { alias www/$1$2; }
        location /variable/ { alias www/$http_name/; }
        location /empty/ { alias $http_name; }
        location /slash/ { alias $http_name/; }
        location /try/ { root www; try_files /$http_name $http_name =404; }
        location /fallback/ { root www; try_files /none /root/$http_name; }
        location /index/ { alias www/; index $http_name; }
        location /rewrite/ { root www; rewrite ^ $http_name break; }
        location /recursive/ { root $root_of_root; }
        location /written/ { alias www/sub/../$http_name/; }";
    let http = "map $uri $root_of_root { default $document_root; }";
    let _instance = sandbox.start(TestConf { server, http, ..DEFAULT_CONF });

    let get =
        |target: &str, name: &str| sandbox.client().get_with_headers(target, &[("Name", name.as_bytes())]);
    let allowed = [
        ("/root/public", ""),
        ("/trap/public", ""),
        ("/sibling/public", ""),
        ("/trytrap/public", ""),
        ("/capture/public", ""),
        ("/joined/pub-lic", ""),
        ("/variable/public", "sub"),
        ("/slash/public", "www"),
        ("/try/", "public"),
        ("/fallback/", "public"),
        ("/index/", "public"),
        ("/rewrite/", "/public"),
        ("/written/public", "sub"),
    ];
    for (target, name) in allowed {
        assert!(get(target, name).text().ends_with("/public"), "{target} with {name}");
    }
    let absolute_path = format!("/slash{}", sandbox.path("secret").display());
    let refused = [
        (absolute_path.as_str(), ""),
        ("/root/../../secret", ""),
        ("/root/%2e%2e/%2e%2e/secret", ""),
        ("/root/..%2f..%2fsecret", ""),
        ("/root/%252e%252e/%252e%252e/secret", ""),
        ("/root/public%00", ""),
        ("/trap../secret", ""),
        ("/trap%2e%2e/secret", ""),
        ("/sibling-private/secret", ""),
        ("/trytrap../secret", ""),
        ("/capture../secret", ""),
        ("/joined/.-./secret", ""),
        ("/variable/secret", ".."),
        ("/variable/secret", "sub/../.."),
        ("/empty/secret", ""),
        ("/try/", "../secret"),
        ("/try/", "-private/secret"),
        ("/fallback/", "../../secret"),
        ("/index/", "../secret"),
        ("/rewrite/", "/../secret"),
        ("/rewrite/", "-private/secret"),
        ("/recursive/secret", ""),
        ("/written/secret", ".."),
    ];
    for (target, name) in refused {
        let status = get(target, name).status;
        assert!(matches!(status, 400 | 403 | 404), "{target} with {name} got {status}");
    }
}

#[test]
fn disable_symlinks_refuses_the_links_that_nginx_does() {
    let sandbox = Sandbox::new();
    create_files(&sandbox, &["www/file", "www/folder/file", "outside"]);
    symlink("../outside", sandbox.path("www/link")).unwrap();
    symlink("folder", sandbox.path("www/linked-folder")).unwrap();
    symlink("../file", sandbox.path("www/folder/index.html")).unwrap();
    symlink("www", sandbox.path("current")).unwrap();
    // Only root can give a link away, and for any other user a file of root's has another owner already.
    symlink("/etc/passwd", sandbox.path("www/foreign")).unwrap();
    let _ = std::os::unix::fs::lchown(sandbox.path("www/foreign"), Some(1), None);
    let both = start_both(
        &sandbox,
        "location /on/ { alias www/; disable_symlinks on; }
        location /owner/ { alias www/; disable_symlinks if_not_owner; }
        location /from/ { alias current/; disable_symlinks on from=$document_root; }
        location /through/ { alias current/; disable_symlinks on; }
        location /try/ { alias www/; disable_symlinks on; try_files $uri =410; }",
    );
    compare_gets(
        &both,
        "/link /linked-folder/file /on/file /on/folder/file /on/link /on/folder/ /on/none /on/file/ /owner/link
        /owner/linked-folder/file /owner/foreign /from/file /from/link /try/file /try/link /try/linked-folder/file",
    );
    for target in
        ["/on/link", "/on/linked-folder/file", "/on/linked-folder/", "/through/file", "/owner/foreign"]
    {
        assert_eq!(sandbox.get(target).status, 403, "{target}");
    }
}
