//! Which files are read, and what the project is called.

use crate::{Folder, Run, app, service_names};

fn service(name: &str) -> String {
    format!("services: {{{name}: {{image: 'app:${{TAG:-none}}', volumes: ['./data:/data']}}}}\n")
}

#[test]
fn the_first_default_name_is_read_with_the_first_override() {
    let mut folder = Folder::empty();
    let names = [
        ("docker-compose.yaml", "docker-compose.override.yaml"),
        ("docker-compose.yml", "docker-compose.override.yml"),
        ("compose.yml", "compose.override.yaml"),
        ("compose.yaml", "compose.override.yml"),
    ];
    for (index, (main, other)) in names.into_iter().enumerate() {
        folder = folder.with(main, service(main)).with(other, service(other));
        let project = folder.run().agreed();
        assert_eq!(service_names(&project), [other, main]);
        assert_eq!(project.warnings.len(), 2 * index, "each file that is passed over is named");
    }
}

#[test]
fn the_search_goes_up_from_the_working_directory() {
    let folder = Folder::new(service("app")).with(".env", "TAG=above").with("deep/down/notes", "");
    let project = Run::at(folder.path.join("deep/down")).agreed();
    assert_eq!(project.directory, folder.path);
    assert_eq!(app(&project)["image"], "app:above");
}

#[test]
fn an_env_file_may_name_the_files_and_the_project() {
    let folder = Folder::empty()
        .with(
            ".env",
            "COMPOSE_FILE=site/a.yaml;b.yaml\nCOMPOSE_PATH_SEPARATOR=;\nCOMPOSE_PROJECT_NAME=named\n",
        )
        .with("site/.env", "TAG=beside\n")
        .with("site/a.yaml", service("app"))
        .with("b.yaml", service("other"));
    let project = folder.run().agreed();
    assert_eq!((project.name.as_str(), service_names(&project)), ("named", vec!["app", "other"]));
    assert_eq!(app(&project)["image"], "app:beside");
}

#[test]
fn the_project_directory_gives_paths_variables_and_the_name() {
    let folder = Folder::new(service("app")).with("My Site.2/.env", "TAG=there");
    let project = folder.run().flag("-f", "compose.yaml").flag("--project-directory", "My Site.2").agreed();
    assert_eq!((project.name.as_str(), &app(&project)["image"]), ("mysite2", &"app:there".into()));
}

#[test]
fn the_default_env_file_can_be_turned_off() {
    let folder = Folder::new(service("app")).with(".env", "TAG=1");
    assert_eq!(app(&folder.run().variable("COMPOSE_DISABLE_ENV_FILE", "1").agreed())["image"], "app:none");
}

#[test]
fn the_name_comes_from_the_flag_then_the_variable_then_the_file() {
    let folder = Folder::new(format!("name: file\n{}", service("app")));
    let variable = folder.run().variable("COMPOSE_PROJECT_NAME", "variable");
    assert_eq!(folder.run().agreed().name, "file");
    assert_eq!(variable.agreed().name, "variable");
    assert_eq!(variable.flag("-p", "flag").agreed().name, "flag");
    assert_eq!(folder.run().flag("-p", "Flag").error().message, "\"Flag\" is not a valid project name");
}
